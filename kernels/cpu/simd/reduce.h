// Applies an item's taps to one source, and leaves its bins in the block layout.
#pragma once

#include "cpu/simd/sources.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::ROIDEPLOY_ISA {

// A running sum or maximum over the channels of a source.
template <class Source>
struct Total {
  using D = typename Source::D;
  using V = hn::Vec<D>;
  static constexpr int kCount = Source::kCount;
  V parts[kCount];

  HWY_INLINE explicit Total(float initial) {
    for (int p = 0; p < kCount; ++p) parts[p] = hn::Set(D(), initial);
  }

  template <bool kMax>
  HWY_INLINE void add(const Source& source, ptrdiff_t at, V weight) {
    HWY_UNROLL(4)
    for (int p = 0; p < kCount; ++p) {
      const V cell = source.read(at, p);
      parts[p] = kMax ? keep_greater(cell, parts[p]) : hn::MulAdd(cell, weight, parts[p]);
    }
  }

  template <bool kMax>
  HWY_INLINE void add(const Source& source, Tap tap) {
    add<kMax>(source, tap.at, hn::Set(D(), tap.weight));
  }

  HWY_INLINE static Total of_sample(const Source& source, const Tap* taps) {
    Total sample(0);
    HWY_UNROLL(4)
    for (int t = 0; t < kSampleTaps; ++t) sample.template add<false>(source, taps[t]);
    return sample;
  }

  HWY_INLINE void write(float* to) const {
    for (int p = 0; p < kCount; ++p) hn::Store(parts[p], D(), to + p * kLanes);
  }
};

template <Reduce kReduce, class Source>
HWY_INLINE Total<Source> reduce_run(const Source& source, const Tap* tap, const Tap* end,
                                    float initial) {
  Total<Source> total(initial);
  if constexpr (kReduce == Reduce::kSampleMax) {
    for (; tap < end; tap += kSampleTaps) {
      const auto sample = Total<Source>::of_sample(source, tap);
      for (int p = 0; p < Source::kCount; ++p)
        total.parts[p] = keep_greater(sample.parts[p], total.parts[p]);
    }
  } else {
    for (; tap < end; ++tap) total.template add<kReduce == Reduce::kCellMax>(source, *tap);
  }
  return total;
}

template <Reduce kReduce, class Source>
void reduce_listed(const Source source, const Sweep& sweep, const Item& item, float* bins) {
  const Tap* const taps = sweep.taps.data();
  const Run* run = sweep.runs.data() + item.runs;
  const Run* const last = run + item.rows * item.columns;
  for (uint32_t begin = item.taps; run < last; begin = run++->end, bins += kBlock) {
    reduce_run<kReduce>(source, taps + begin, taps + run->end, run->initial).write(bins);
  }
}

// One pass of a separable item. Each of `lines` bins has `width` taps, which are applied at each of
// `count` places: the offsets in `places`, or with none, one block after another.
struct Pass {
  const Tap* taps;
  int lines, width;
  const Tap* places;
  int count;
  float* out;
  int line_step, place_step;
};

// With kWidth taps known at compile time they stay in registers. 0 stands for any number.
template <bool kMax, bool kPlaces, int kWidth, class Source>
void apply_pass(const Source source, const Pass pass) {
  using D = typename Source::D;
  const Tap* taps = pass.taps;
  for (int line = 0; line < pass.lines; ++line, taps += pass.width) {
    ptrdiff_t at[std::max(kWidth, 1)];
    hn::Vec<D> weights[std::max(kWidth, 1)];
    HWY_UNROLL(8)
    for (int t = 0; t < kWidth; ++t) {
      at[t] = taps[t].at;
      weights[t] = hn::Set(D(), taps[t].weight);
    }
    float* out = pass.out + line * pass.line_step;
    for (int n = 0; n < pass.count; ++n, out += pass.place_step) {
      const Source here = source.from(kPlaces ? pass.places[n].at : n * kBlock);
      Total<Source> total(kMax ? lowest<float>() : 0);
      HWY_UNROLL(8)
      for (int t = 0; t < kWidth; ++t) total.template add<kMax>(here, at[t], weights[t]);
      for (int t = 0; kWidth == 0 && t < pass.width; ++t) total.template add<kMax>(here, taps[t]);
      total.write(out);
    }
  }
}

template <bool kMax, bool kPlaces, class Source>
HWY_INLINE void run_pass(const Source& source, const Pass& pass) {
  switch (pass.width) {
    case 1: return apply_pass<kMax, kPlaces, 1>(source, pass);
    case 2: return apply_pass<kMax, kPlaces, 2>(source, pass);
    case 3: return apply_pass<kMax, kPlaces, 3>(source, pass);
    case 4: return apply_pass<kMax, kPlaces, 4>(source, pass);
    case 5: return apply_pass<kMax, kPlaces, 5>(source, pass);
    case 6: return apply_pass<kMax, kPlaces, 6>(source, pass);
    default: return apply_pass<kMax, kPlaces, 0>(source, pass);
  }
}

// Reduces each map row that the item reads along x, into `partials` [reads, columns].
template <bool kMax, class Source>
HWY_INLINE void reduce_across(const Source& source, const Sweep& sweep, const Item& item,
                              float* partials) {
  const Tap* const rows = sweep.taps.data() + item.taps;
  if (item.reads == 0) return;
  run_pass<kMax, true>(source, {rows + item.reads, item.columns, item.across, rows, item.reads,
                                partials, kBlock, item.columns * kBlock});
}

// Reduces `partials` along y, and gives the value `fill` to the bins that read nothing.
template <bool kMax>
HWY_INLINE void reduce_down(const float* partials, const Sweep& sweep, const Item& item, float fill,
                            float* bins) {
  const Total<Adjacent<float>> filler(fill);
  const int row_step = item.columns * kBlock;
  if (item.reads == 0) {
    for (int n = 0; n < item.rows * item.columns; ++n) filler.write(bins + n * kBlock);
    return;
  }
  const Tap* const taps = sweep.taps.data() + item.taps + item.reads + item.columns * item.across;
  run_pass<kMax, false>(Adjacent<float>{partials}, {taps, item.rows, item.down, nullptr,
                                                    item.columns, bins, row_step, kBlock});
  const Tap* const holes = taps + item.rows * item.down;
  for (int h = 0; h < item.holes; ++h) {
    const int hole = holes[h].at;
    for (int j = 0; hole >= 0 && j < item.columns; ++j)
      filler.write(bins + hole * row_step + j * kBlock);
    for (int i = 0; hole < 0 && i < item.rows; ++i)
      filler.write(bins + i * row_step + ~hole * kBlock);
  }
}

}  // namespace roideploy::cpu::ROIDEPLOY_ISA
HWY_AFTER_NAMESPACE();
