#include "ops/pooling/executors.h"

#include "core/error.h"
#include "cpu/parallel.h"
#include "ops/pooling/cpu/schedule.h"

namespace roideploy::cpu {
namespace {

constexpr int64_t kSlopeElements = 1 << 20;

template <class R>
void expect_good_rows(const Problem& problem) {
  for (int box = 0; box < problem.boxes; ++box) {
    const Row<R> row = problem.row<R>(box);
    if (row.state != State::kBad) continue;
    if (row.image >= problem.images) {
      refuse("row ", box, " has the image index ", row.index,
             ", but it must be below the batch size, ", problem.images,
             " (or negative, for padding)");
    }
    refuse("row ", box, " has the coordinate ",
           *std::find_if_not(row.box, row.box + 5, is_finite<R>),
           ", but coordinates must be finite");
  }
}

// Adds one box's share to the offsets' gradient, given its bins' slopes along one axis.
template <class T, class R = Real<T>>
void add_slopes(const Problem& problem, int box, Slope slope, const R* slopes, const T* incoming,
                const View& gradient) {
  const Region<R> region = problem.region<R>(box);
  if (region.state != State::kPooled) return;
  const bool along_y = slope == Slope::kAlongY;
  const R scale = R(problem.method.offset_scale) * (along_y ? region.y : region.x).length;
  const size_t bins = size_t(problem.bins());
  std::vector<R> sums(bins);
  for (int klass = 0; klass < problem.classes; ++klass) {
    std::fill(sums.begin(), sums.end(), R(0));
    for (int c = 0; c < problem.class_channels(); ++c, slopes += bins, incoming += bins) {
      for (size_t bin = 0; bin < bins; ++bin) sums[bin] += slopes[bin] * convert<R>(incoming[bin]);
    }
    R* const plane = static_cast<R*>(gradient.data) + box * gradient.image +
                     (2 * klass + along_y) * gradient.channel;
    const R* sum = sums.data();
    for (int i = 0; i < problem.output.height; ++i) {
      for (int j = 0; j < problem.output.width; ++j) {
        plane[problem.part(2, i) * gradient.row + problem.part(3, j) * gradient.column] +=
            *sum++ * scale;
      }
    }
  }
}

// The slope of a bin is itself a pooling, with other weights, so the forward executors compute it.
template <class T, class R = Real<T>>
void offsets_backward(const Problem& problem, const T* incoming, const View& gradient,
                      const RoideployContext& context) {
  const int64_t row = problem.output_at(1, 0);
  const int batch = int(std::clamp<int64_t>(kSlopeElements / row, 1, problem.boxes));
  std::vector<R> slopes(size_t(batch * row));
  for (int64_t first = 0; first < problem.boxes; first += batch) {
    Problem part = problem;
    part.boxes = int(std::min<int64_t>(batch, problem.boxes - first));
    part.rois.data = static_cast<R*>(problem.rois.data) + first * problem.rois.strides[0];
    part.offsets.data = static_cast<T*>(problem.offsets.data) + first * problem.offsets.strides[0];
    for (const Slope slope : {Slope::kAlongX, Slope::kAlongY}) {
      run({part, slopes.data(), problem.rois.type, slope}, context);
      parallel(context, size_t(part.boxes), double(part.boxes * row), [&](size_t n) {
        const int64_t box = first + int64_t(n);
        add_slopes(problem, int(box), slope, &slopes[n * size_t(row)], incoming + box * row,
                   gradient);
      });
    }
  }
}

}  // namespace

void expect_good_rows(const Problem& problem) {
  with_type(problem.type, [&](auto tag) { expect_good_rows<Real<decltype(tag)>>(problem); });
}

void pool_forward(const Problem& problem, void* output, const RoideployContext& context) {
  expect_good_rows(problem);
  run({problem, output, problem.type}, context);
}

void pool_backward(const Problem& problem, const void* output_gradient, const Gradients& gradients,
                   const RoideployContext& context) {
  expect_good_rows(problem);
  if (gradients.levels[0].data) {
    run({problem, const_cast<void*>(output_gradient), problem.type, Slope::kNone, &gradients},
        context);
  }
  if (!gradients.offsets.data) return;
  with_type(problem.type, [&](auto tag) {
    offsets_backward(problem, static_cast<const decltype(tag)*>(output_gradient), gradients.offsets,
                     context);
  });
}

}  // namespace roideploy::cpu
