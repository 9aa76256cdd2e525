// The SIMD backward executor: the forward one transposed, on listed items and a ring of gradients.
#include "cpu/scratch.h"
#include "ops/pooling/cpu/unit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/pooling/cpu/simd/backward.cc"
#include <hwy/foreach_target.h>

#include "ops/pooling/cpu/simd/reduce-inl.h"
#include "ops/pooling/cpu/simd/ring-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_to(float* cell, Vector value, float weight) {
  const Tag d;
  hn::Store(hn::MulAdd(value, hn::Set(d, weight), hn::Load(d, cell)), d, cell);
}

void spread_sum(const Tap* tap, const Tap* end, const float* incoming, float* gradients) {
  Vector parts[kParts];
  for (int p = 0; p < kParts; ++p) parts[p] = load(incoming + p * kLanes);
  for (; tap < end; ++tap) {
    const Tap here = *tap;
    for (int p = 0; p < kParts; ++p)
      add_to(gradients + here.at + p * kLanes, parts[p], here.weight);
  }
}

// Finds each lane's maximum again, and gives its gradient to the first cell or sample that equals
// it, or to the first NaN sample.
template <Reduce kReduce>
void spread_max(const Tap* begin, const Tap* end, float initial, const float* features,
                const float* incoming, float* gradients) {
  constexpr int kTaps = kReduce == Reduce::kSampleMax ? kSampleTaps : 1;
  const Adjacent<float> source{features};
  const auto maximum = reduce_run<kReduce>(source, begin, end, initial);
  Vector waiting[kParts];
  for (int p = 0; p < kParts; ++p) {
    waiting[p] = hn::IfThenZeroElse(hn::Eq(maximum.parts[p], hn::Set(Tag(), initial)),
                                    load(incoming + p * kLanes));
  }
  for (const Tap* tap = begin; tap < end; tap += kTaps) {
    const auto value = reduce_run<kReduce>(source, tap, tap + kTaps, initial);
    for (int p = 0; p < kParts; ++p) {
      const auto wins = hn::Or(hn::Eq(value.parts[p], maximum.parts[p]), hn::IsNaN(value.parts[p]));
      const Vector share = hn::IfThenElseZero(wins, waiting[p]);
      waiting[p] = hn::IfThenZeroElse(wins, waiting[p]);
      for (int t = 0; t < kTaps; ++t) {
        add_to(gradients + tap[t].at + p * kLanes, share, derivative(kReduce, tap[t].weight));
      }
    }
  }
}

template <class T>
void run(const Unit& unit, Slices& slices) {
  const Sweep& sweep = unit.sweep;
  const Problem& problem = unit.job.problem;
  const Reduce reduce = problem.method.reduce;
  const size_t bin_floats = size_t(sweep.max_bins + kLanes) * kBlock;
  float* const bins =
      thread_scratch(bin_floats + sweep.ring_floats() * (reduce == Reduce::kSum ? 1 : 2));
  float* const gradients = bins + bin_floats;
  float* const features = gradients + sweep.ring_floats();

  const View& view = unit.job.gradients->levels[sweep.level];
  const auto target = cells_of<float>(unit, view);
  const auto enter = [&](int y) HWY_ATTR {
    if (reduce != Reduce::kSum) fill_row<T>(unit, y, features);
    float* const row = gradients + sweep.ring_row(y);
    for_each_touched(unit, y, [&](int x, int count) HWY_ATTR {
      std::fill_n(row + x * kBlock, count * kBlock, 0.0f);
    });
  };
  const auto leave = [&](int y) HWY_ATTR {
    const float* const row = gradients + sweep.ring_row(y);
    for_each_touched(unit, y, [&](int x, int count) HWY_ATTR {
      scatter<true>(row + x * kBlock, count, target.from(y * view.row + x * view.column));
    });
  };

  Window window(sweep);
  while (const Item* item = slices.next()) {
    window.slide(sweep, item->bottom, leave, enter);
    const Cells<const T> incoming{static_cast<const T*>(unit.job.output) + unit.output_at(*item),
                                  problem.bins(), 1, unit.channels};
    const int width = problem.output.width;
    const int rows = item->columns == width ? 1 : item->rows, count = item->rows * item->columns;
    for (int i = 0; i < rows; ++i) {
      gather(incoming.from(i * width), count / rows, bins + i * item->columns * kBlock);
    }
    const Tap* begin = item->taps;
    for (int n = 0; n < count; ++n) {
      const Run& bin = item->runs[n];
      const Tap* const end = item->taps + bin.end;
      const float* const lanes = bins + n * kBlock;
      if (reduce == Reduce::kSum) {
        spread_sum(begin, end, lanes, gradients);
      } else if (reduce == Reduce::kCellMax) {
        spread_max<Reduce::kCellMax>(begin, end, bin.initial, features, lanes, gradients);
      } else {
        spread_max<Reduce::kSampleMax>(begin, end, bin.initial, features, lanes, gradients);
      }
      begin = end;
    }
  }
  for (int y = window.begin; y < window.end; ++y) leave(y);
}

}  // namespace

void backward(const Unit& unit, Slices& slices) {
  with_element(unit.job.problem.type, [&](auto tag) HWY_ATTR { run<decltype(tag)>(unit, slices); });
}

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::cpu {

HWY_EXPORT(backward);
void simd_backward(const Unit& unit, Slices& slices) {
  HWY_DYNAMIC_DISPATCH(backward)(unit, slices);
}

}  // namespace roideploy::cpu
#endif
