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

constexpr int kBytes = 4 * kLanes;  // the channels in a vector
// With this few taps, weights of 14 bits are off by less than half a step in all.
constexpr int kFewTaps = 49;
constexpr float kWeightUnit = 1 << 14;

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
  size_t count(int bin) const { return size_t(begin(bin + 1) - begin(bin)); }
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

// Sums two taps at a time, in integers. Returns how many channels it took.
HWY_INLINE int pool_whole_vectors(const uint8_t* cells, const BinTaps& bin, Rescaling to,
                                  int channels, uint8_t* out) {
  const hn::Repartition<uint8_t, Tag> bytes;
  const hn::Repartition<int16_t, Tag> halves;
  const hn::RebindToSigned<Tag> integers;
  int64_t offsets[kFewTaps + 1];
  int32_t weights[kFewTaps + 1];
  int count = 0, total = 0;
  bin.for_each_tap([&](int64_t offset, float weight) {
    offsets[count] = offset;
    total += weights[count++] = int32_t(weight * kWeightUnit + 0.5f);
  });
  offsets[count] = weights[count] = 0;
  const Vector factor = hn::Set(Tag(), to.factor / kWeightUnit);
  const Vector zero =
      hn::Set(Tag(), to.output_zero_point - to.zero_point * float(total) * to.factor / kWeightUnit);
  int c = 0;
  for (; channels - c >= kBytes; c += kBytes) {
    // Interleaving and packing both go by blocks of 128 bits, so they undo each other's order.
    hn::Vec<decltype(integers)> sums[4];
    for (auto& sum : sums) sum = hn::Zero(integers);
    for (int t = 0; t < count; t += 2) {
      const auto pair = hn::BitCast(halves, hn::Set(integers, weights[t] | weights[t + 1] << 16));
      const auto a = hn::LoadU(bytes, cells + offsets[t] + c);
      const auto b = hn::LoadU(bytes, cells + offsets[t + 1] + c);
      const auto add = [&](int n, auto both) HWY_ATTR {
        const auto none = hn::Zero(bytes);
        const auto lower = hn::BitCast(halves, hn::InterleaveLower(bytes, both, none));
        const auto upper = hn::BitCast(halves, hn::InterleaveUpper(bytes, both, none));
        sums[n] = hn::Add(sums[n], hn::WidenMulPairwiseAdd(integers, lower, pair));
        sums[n + 1] = hn::Add(sums[n + 1], hn::WidenMulPairwiseAdd(integers, upper, pair));
      };
      add(0, hn::InterleaveLower(bytes, a, b));
      add(2, hn::InterleaveUpper(bytes, a, b));
    }
    for (auto& sum : sums)
      sum = hn::NearestInt(hn::MulAdd(hn::ConvertTo(Tag(), sum), factor, zero));
    hn::StoreU(hn::ReorderDemote2To(bytes, hn::ReorderDemote2To(halves, sums[0], sums[1]),
                                    hn::ReorderDemote2To(halves, sums[2], sums[3])),
               bytes, out + c);
  }
  return c;
}

// For any number of taps, and up to kLanes channels.
HWY_INLINE void pool_lanes(const uint8_t* cells, const BinTaps& bin, Rescaling to, size_t lanes,
                           uint8_t* out) {
  const hn::RebindToSigned<Tag> integers;
  const hn::Rebind<uint8_t, Tag> bytes;
  Vector sum = hn::Zero(Tag());
  bin.for_each_tap([&](int64_t offset, float weight) HWY_ATTR {
    const auto raw = lanes == kLanes ? hn::LoadU(bytes, cells + offset)
                                     : hn::LoadN(bytes, cells + offset, lanes);
    const Vector cell = hn::ConvertTo(Tag(), hn::PromoteTo(integers, raw));
    sum = hn::MulAdd(hn::Sub(cell, hn::Set(Tag(), to.zero_point)), hn::Set(Tag(), weight), sum);
  });
  sum = hn::MulAdd(sum, hn::Set(Tag(), to.factor), hn::Set(Tag(), to.output_zero_point));
  hn::StoreN(hn::DemoteTo(bytes, hn::NearestInt(sum)), bytes, out, lanes);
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
        const bool has_few = down.count(i) * across.count(j) <= kFewTaps;
        int c = has_few ? pool_whole_vectors(cells, bin, to, channels, out) : 0;
        for (int lanes; (lanes = std::min(kLanes, channels - c)) > 0; c += lanes)
          pool_lanes(cells + c, bin, to, size_t(lanes), out + c);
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
