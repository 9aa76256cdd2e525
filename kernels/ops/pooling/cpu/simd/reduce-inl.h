// Applies an item's taps to one source, and leaves its bins in the block layout.
#if defined(ROIDEPLOY_REDUCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROIDEPLOY_REDUCE_INL_H
#undef ROIDEPLOY_REDUCE_INL_H
#else
#define ROIDEPLOY_REDUCE_INL_H
#endif

#include "ops/pooling/cpu/simd/sources-inl.h"
#include "ops/pooling/cpu/unit.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {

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

  HWY_INLINE void add(const Total& other, float weight) {
    for (int p = 0; p < kCount; ++p)
      parts[p] = hn::MulAdd(other.parts[p], hn::Set(D(), weight), parts[p]);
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
      for (int p = 0; p < Source::kCount; ++p) {
        const auto value = sample.parts[p];
        total.parts[p] =
            hn::IfThenElse(hn::IsNaN(value), value, keep_greater(value, total.parts[p]));
      }
    }
  } else {
    for (; tap < end; ++tap) total.template add<kReduce == Reduce::kCellMax>(source, *tap);
  }
  return total;
}

template <Reduce kReduce, class Source>
void reduce_listed(const Source source, const Item& item, float* bins) {
  const Tap* const taps = item.taps;
  const Run* run = item.runs;
  const Run* const last = run + item.rows * item.columns;
  for (uint32_t begin = 0; run < last; begin = run++->end, bins += kBlock) {
    reduce_run<kReduce>(source, taps + begin, taps + run->end, run->initial).write(bins);
  }
}

// Sums the bins of a rotated box. Two at a time keep more loads in flight, and the same bits.
template <class Source>
void sum_samples(const Source source, const Item& item, float* bins) {
  const Tap* const taps = item.taps;
  const Run* run = item.runs;
  const Run* const last = run + item.rows * item.columns;
  const Tap* tap = taps;
  const auto add_sample = [&](Total<Source>& total, const Tap*& next) HWY_ATTR {
    HWY_UNROLL(4)
    for (int t = 0; t < kSampleTaps; ++t) total.template add<false>(source, *next++);
  };
  for (; last - run >= 2; run += 2, bins += 2 * kBlock) {
    const Tap *const middle = taps + run[0].end, *const end = taps + run[1].end, *other = middle;
    Total<Source> first(run[0].initial), second(run[1].initial);
    while (tap < middle && other < end) {
      add_sample(first, tap);
      add_sample(second, other);
    }
    while (tap < middle) add_sample(first, tap);
    while (other < end) add_sample(second, other);
    first.write(bins);
    second.write(bins + kBlock);
    tap = end;
  }
  if (run < last) reduce_run<Reduce::kSum>(source, tap, taps + run->end, run->initial).write(bins);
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

// A bin's taps along one axis. With kWidth known at compile time they stay in registers; 0 is any.
template <int kWidth, class Source>
class Stencil {
 public:
  HWY_INLINE Stencil(const Tap* taps, int width) : taps_(taps), width_(width) {
    HWY_UNROLL(8)
    for (int t = 0; t < kWidth; ++t) {
      at_[t] = taps[t].at;
      weights_[t] = hn::Set(typename Source::D(), taps[t].weight);
    }
  }

  template <bool kMax>
  HWY_INLINE Total<Source> apply(const Source& source) const {
    Total<Source> total(kMax ? lowest<float>() : 0);
    HWY_UNROLL(8)
    for (int t = 0; t < kWidth; ++t) total.template add<kMax>(source, at_[t], weights_[t]);
    for (int t = 0; kWidth == 0 && t < width_; ++t) total.template add<kMax>(source, taps_[t]);
    return total;
  }

 private:
  const Tap* taps_;
  int width_;
  ptrdiff_t at_[std::max(kWidth, 1)];
  hn::Vec<typename Source::D> weights_[std::max(kWidth, 1)];
};

// Calls fn with the Stencil width for `width` taps, as a constant.
template <int kWidth = 6, class Fn>
HWY_INLINE void with_width(int width, const Fn& fn) {
  if (kWidth == 0 || width == kWidth) return fn(std::integral_constant<int, kWidth>());
  if constexpr (kWidth > 0) with_width<kWidth - 1>(width, fn);
}

template <bool kMax, bool kPlaces, class Source>
void run_pass(const Source source, const Pass pass) {
  with_width(pass.width, [=](auto width) HWY_ATTR {
    for (int line = 0; line < pass.lines; ++line) {
      const Stencil<width(), Source> stencil(pass.taps + line * pass.width, pass.width);
      float* out = pass.out + line * pass.line_step;
      for (int n = 0; n < pass.count; ++n, out += pass.place_step) {
        stencil.template apply<kMax>(source.from(kPlaces ? pass.places[n].at : n * kBlock))
            .write(out);
      }
    }
  });
}

// Sums a separable item whose bins each read their own planes, so that they can share no partial
// sums. Those of bin (i,j) start at down[i] + across[j].
template <class Source>
void reduce_grouped(const Source source, const Item item, const int64_t* down,
                    const int64_t* across, float* bins) {
  const Tap* const rows = item.taps;
  const Tap* const x_taps = rows + item.reads;
  if (item.reads == 0) return;
  with_width(item.across, [=](auto width) HWY_ATTR {
    for (int j = 0; j < item.columns; ++j) {
      const Stencil<width(), Source> stencil(x_taps + j * item.across, item.across);
      const Tap* tap = x_taps + item.columns * item.across;
      for (int i = 0; i < item.rows; ++i) {
        const int64_t plane = down[item.row + i] + across[j];
        Total<Source> total(0);
        for (int t = 0; t < item.down; ++t, ++tap) {
          total.add(stencil.template apply<false>(source.from(plane + rows[tap->at].at)),
                    tap->weight);
        }
        total.write(bins + (i * item.columns + j) * kBlock);
      }
    }
  });
}

// Reduces each map row that the item reads along x, into `partials` [reads, columns].
template <bool kMax, class Source>
HWY_INLINE void reduce_across(const Source& source, const Item& item, float* partials) {
  const Tap* const rows = item.taps;
  if (item.reads == 0) return;
  run_pass<kMax, true>(source, {rows + item.reads, item.columns, item.across, rows, item.reads,
                                partials, kBlock, item.columns * kBlock});
}

// Reduces `partials` along y.
template <bool kMax>
void reduce_down(const float* partials, const Item& item, float* bins) {
  const Tap* const taps = item.taps + item.reads + item.columns * item.across;
  if (item.reads == 0) return;
  run_pass<kMax, false>(
      Adjacent<float>{partials},
      {taps, item.rows, item.down, nullptr, item.columns, bins, item.columns * kBlock, kBlock});
}

// Gives the value `fill` to a separable item's bins that read nothing.
HWY_INLINE void fill_holes(const Item& item, float fill, float* bins) {
  const Total<Adjacent<float>> filler(fill);
  const int row_step = item.columns * kBlock;
  for (int n = 0; item.reads == 0 && n < item.rows * item.columns; ++n)
    filler.write(bins + n * kBlock);
  const Tap* const holes =
      item.taps + item.reads + item.columns * item.across + item.rows * item.down;
  for (int h = 0; h < item.holes; ++h) {
    const int hole = holes[h].at;
    for (int j = 0; hole >= 0 && j < item.columns; ++j)
      filler.write(bins + hole * row_step + j * kBlock);
    for (int i = 0; hole < 0 && i < item.rows; ++i)
      filler.write(bins + i * row_step + ~hole * kBlock);
  }
}

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
