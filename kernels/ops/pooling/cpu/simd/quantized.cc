// The executor of eight-bit maps. A cell's channels are adjacent, and so are a bin's, so it reads
// the map in place and transposes nothing.
#include <vector>

#include "cpu/parallel.h"
#include "ops/pooling/cpu/schedule.h"
#include "ops/pooling/executors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/pooling/cpu/simd/quantized.cc"
#include <hwy/foreach_target.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = 4;  // which share the work of a tap

struct CellTap {
  int64_t offset;
  float weight;
};

// The taps of each bin along one axis.
struct AxisTaps {
  std::vector<CellTap> taps;
  std::vector<size_t> starts;

  void list(const Problem& problem, const Span<float>& span, int64_t stride) {
    taps.clear();
    starts.assign(1, 0);
    for (int bin = 0; bin < span.bins; ++bin) {
      const Line<float> line = problem.line(span, bin);
      if (!line.empty()) {
        for_each_tap(line, span.size, false,
                     [&](int cell, float weight) { taps.push_back({cell * stride, weight}); });
      }
      starts.push_back(taps.size());
    }
  }

  const CellTap* begin(int bin) const { return taps.data() + starts[size_t(bin)]; }
};

struct BinTaps {
  const AxisTaps &down, &across;
  int i, j;

  template <class Fn>
  HWY_INLINE void for_each_tap(const Fn& fn) const {
    const CellTap *const first = across.begin(j), *const end = across.begin(j + 1);
    for (const CellTap* y = down.begin(i); y < down.begin(i + 1); ++y) {
      for (const CellTap* x = first; x < end; ++x) fn(y->offset + x->offset, y->weight * x->weight);
    }
  }
};

// From a level's bytes to the output's.
struct Rescaling {
  float zero_point, factor, output_zero_point;
};

// kCount vectors of a bin's channels, or else `lanes` of a single one.
template <int kCount>
HWY_INLINE void pool_bin(const uint8_t* cells, const BinTaps& bin, Rescaling to, uint8_t* out,
                         size_t lanes = kLanes) {
  const hn::RebindToSigned<Tag> integers;
  const hn::Rebind<uint8_t, Tag> bytes;
  Vector sums[kCount];
  for (Vector& sum : sums) sum = hn::Zero(Tag());
  float total = 0;  // which is below 1 where the bin leaves the map
  bin.for_each_tap([&](int64_t offset, float weight) HWY_ATTR {
    total += weight;
    HWY_UNROLL(4)
    for (int n = 0; n < kCount; ++n) {
      const uint8_t* const cell = cells + offset + n * kLanes;
      const auto raw = lanes == kLanes ? hn::LoadU(bytes, cell) : hn::LoadN(bytes, cell, lanes);
      const Vector value = hn::ConvertTo(Tag(), hn::PromoteTo(integers, raw));
      sums[n] = hn::MulAdd(value, hn::Set(Tag(), weight), sums[n]);
    }
  });
  const Vector zero = hn::Set(Tag(), to.output_zero_point - to.zero_point * total * to.factor);
  HWY_UNROLL(4)
  for (int n = 0; n < kCount; ++n) {
    const Vector result = hn::MulAdd(sums[n], hn::Set(Tag(), to.factor), zero);
    const auto rounded = hn::DemoteTo(bytes, hn::NearestInt(result));
    if (lanes == kLanes) {
      hn::StoreU(rounded, bytes, out + n * kLanes);
    } else {
      hn::StoreN(rounded, bytes, out, lanes);
    }
  }
}

}  // namespace

void pool_boxes(const Problem& problem, const Quantization& grid, int first, int end, uint8_t* out,
                Interrupt& interrupt) {
  const int channels = problem.channels;
  AxisTaps down, across;
  for (int box = first; box < end; ++box) {
    const Region<float> region = problem.region<float>(box);
    if (region.state != State::kPooled) {
      out = std::fill_n(out, problem.output_at(1, 0), uint8_t(grid.output_zero_point));
      continue;
    }
    const View& view = problem.levels[region.level];
    const uint8_t* const cells = static_cast<const uint8_t*>(view.data) + region.image * view.image;
    const Rescaling to{float(grid.zero_points[region.level]),
                       float(grid.scales[region.level] / grid.output_scale),
                       float(grid.output_zero_point)};
    down.list(problem, region.y, view.row);
    across.list(problem, region.x, view.column);
    for (int i = 0; i < problem.output.height; ++i) {
      interrupt.poll();
      for (int j = 0; j < problem.output.width; ++j, out += channels) {
        const BinTaps bin{down, across, i, j};
        int c = 0;
        for (; channels - c >= kVectors * kLanes; c += kVectors * kLanes)
          pool_bin<kVectors>(cells + c, bin, to, out + c);
        for (int lanes; (lanes = std::min(kLanes, channels - c)) > 0; c += lanes)
          pool_bin<1>(cells + c, bin, to, out + c, size_t(lanes));
      }
    }
  }
}

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::cpu {

HWY_EXPORT(pool_boxes);

void pool_quantized(const Problem& problem, const Quantization& quantization, uint8_t* output,
                    const RoideployContext& context) {
  constexpr int kTaskBoxes = 4;
  expect_good_rows(problem);
  const double cycles = 3.0 * double(problem.output_at(problem.boxes, 0));
  const size_t tasks = size_t(divide_up(problem.boxes, kTaskBoxes));
  parallel(context, tasks, cycles, [&](size_t task, Interrupt& interrupt) {
    const int first = int(task) * kTaskBoxes, count = std::min(kTaskBoxes, problem.boxes - first);
    HWY_DYNAMIC_DISPATCH(pool_boxes)
    (problem, quantization, first, first + count, output + problem.output_at(first, 0), interrupt);
  });
}

}  // namespace roideploy::cpu
#endif
