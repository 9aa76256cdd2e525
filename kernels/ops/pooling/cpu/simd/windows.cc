// The SIMD executor of position-sensitive bins.
#include "ops/pooling/cpu/windows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/pooling/cpu/simd/windows.cc"
#include <hwy/foreach_target.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {
namespace {

using QuadTag = hn::FixedTag<float, kQuad>;
using TileTag = hn::CappedTag<float, kTile>;  // both quads at once, where a vector holds them
template <class D>
constexpr int kQuads = int(HWY_MAX_LANES_D(D)) / kQuad;  // GCC 13 cannot call MaxLanes here

// The window of one bin in each of the quads from `quad` on.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_windows(const T* row, const Pass& pass, int quad, int bin) {
  const hn::Rebind<T, QuadTag> narrow;
  const auto lower = hn::LoadU(narrow, row + pass.at[quad][bin]);
  if constexpr (kQuads<D> == 1) {
    return promote(D(), lower);
  } else {
    const auto upper = hn::LoadU(narrow, row + pass.at[1][bin]);
    return promote(D(), hn::Combine(hn::Rebind<T, D>(), upper, lower));
  }
}

// In each 128 bits, lane n is the sum of those of values[n].
template <class D>
HWY_INLINE hn::Vec<D> sum_each(D d, const hn::Vec<D>* values) {
  const hn::Repartition<uint64_t, D> pairs;
  const auto fold = [&](int n) HWY_ATTR {
    return hn::BitCast(pairs, hn::Add(hn::InterleaveLower(d, values[n], values[n + 1]),
                                      hn::InterleaveUpper(d, values[n], values[n + 1])));
  };
  const auto first = fold(0), second = fold(2);
  return hn::Add(hn::BitCast(d, hn::InterleaveLower(pairs, first, second)),
                 hn::BitCast(d, hn::InterleaveUpper(pairs, first, second)));
}

// A tile of one box, in kChannels channels. They share its taps, and the branches on their counts.
template <class T, int kChannels>
struct Tile {
  const T* planes;
  int64_t channel_step;
  const Tap *rows, *rows_end;
  const Pass *passes, *passes_end;

  // Sums down the rows first, so that a cell off the bin stays in its lane until it is dropped.
  template <class D>
  HWY_INLINE void sum(D d, int quad, hn::Vec<D>* totals) const {
    HWY_UNROLL(4)
    for (int c = 0; c < kChannels; ++c) totals[c] = hn::Zero(d);
    for (const Pass* pass = passes; pass < passes_end; ++pass) {
      hn::Vec<D> sums[kChannels * kQuad];
      HWY_UNROLL(16)
      for (auto& sum : sums) sum = hn::Zero(d);
      for (const Tap* row = rows; row < rows_end; ++row) {
        const auto weight = hn::Set(d, row->weight);
        HWY_UNROLL(16)
        for (int n = 0; n < kChannels * kQuad; ++n) {
          const T* const cells = planes + row->at + n / kQuad * channel_step;
          sums[n] = hn::MulAdd(weight, load_windows<D>(cells, *pass, quad, n % kQuad), sums[n]);
        }
      }
      HWY_UNROLL(16)
      for (int n = 0; n < kChannels * kQuad; ++n) {
        const auto weights = hn::LoadU(d, pass->weights[n % kQuad] + quad * kWindow);
        sums[n] = hn::Mul(hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(d)), sums[n]), weights);
      }
      HWY_UNROLL(4)
      for (int c = 0; c < kChannels; ++c)
        totals[c] = hn::Add(totals[c], sum_each(d, sums + c * kQuad));
    }
  }
};

template <class T>
HWY_INLINE void store_quad(hn::Vec<QuadTag> sums, T* row, int quad, int columns) {
  const hn::Rebind<T, QuadTag> narrow;
  if (columns >= kQuad)
    return hn::StoreU(demote<T>(sums), narrow, row + quad_column(quad, columns));
  T lanes[kQuad];
  hn::StoreU(demote<T>(sums), narrow, lanes);
  HWY_UNROLL(4)
  for (int n = 0; n < kQuad - 1; ++n) {
    if (n < columns) row[n] = lanes[n];
  }
}

// Sums and stores as many quads as D holds, from `quad` on.
template <class D, class T, int kChannels>
HWY_INLINE void write_quads(const Tile<T, kChannels>& tile, int quad, Size output, T* row) {
  hn::Vec<D> totals[kChannels];
  tile.sum(D(), quad % 2, totals);
  HWY_UNROLL(4)
  for (int c = 0; c < kChannels; ++c, row += output.height * output.width) {
    store_quad(hn::ResizeBitCast(QuadTag(), totals[c]), row, quad, output.width);
    if constexpr (kQuads<D> == 2)
      store_quad(hn::UpperHalf(hn::Half<D>(), totals[c]), row, quad + 1, output.width);
  }
}

// Fetches a box's share of the planes that start `ahead` of these into the second-level cache. The
// address is a number, since it may lie past the tensor, where a prefetch does no harm.
template <class T>
HWY_INLINE void prefetch(const T* planes, int64_t ahead, const Windows::Placed& box) {
  const uintptr_t start = uintptr_t(planes) + uintptr_t(ahead + box.features) * sizeof(T);
  for (int line = box.first_line; line < box.first_line + box.lines; ++line) {
    const auto* const address = reinterpret_cast<const char*>(start + uintptr_t(line) * kLineBytes);
#if HWY_ARCH_X86
    _mm_prefetch(address, _MM_HINT_T1);
#else
    hwy::Prefetch(address);
#endif
  }
}

template <class T, int kChannels>
HWY_NOINLINE void sum_bin_row(const Job& job, const Windows& windows, int channel, int bin_row) {
  const Problem& problem = job.problem;
  const View& view = problem.levels[0];
  const Size size = problem.output;
  const int quads = divide_up(size.width, kQuad);
  const int64_t channel_step = problem.bins() * view.channel;
  const int64_t first_bin = int64_t(channel) * problem.bins() + bin_row * size.width;
  const T* const planes = static_cast<const T*>(view.data) + first_bin * view.channel;
  T* const output = static_cast<T*>(job.output) + first_bin;
  const Tap* const rows = windows.rows.data();
  const Pass* const passes = windows.passes.data();
  const uint32_t* row_start = &windows.row_starts[size_t(bin_row) * windows.boxes.size()];
  const uint32_t* pass_start = windows.pass_starts.data();
  const bool is_last = bin_row + 1 == size.height;  // then the next channels come next
  const int64_t to_next = size.width * view.channel + is_last * (kChannels - 1) * channel_step;

  for (const Windows::Placed& box : windows.boxes) {
    for (int c = 0; c < kChannels; ++c) prefetch(planes, to_next + c * channel_step, box);
    T* const results = output + box.output;
    for (int quad = 0; quad < quads; quad += 2, ++pass_start) {
      const Tile<T, kChannels> tile{planes + box.features,  channel_step,
                                    rows + row_start[0],    rows + row_start[1],
                                    passes + pass_start[0], passes + pass_start[1]};
      const bool has_two = quad + 1 < quads;
      if (has_two && kQuads<TileTag> == 2) {
        write_quads<TileTag>(tile, quad, size, results);
      } else {
        for (int n = 0; n <= has_two; ++n) write_quads<QuadTag>(tile, quad + n, size, results);
      }
    }
    ++row_start;
  }
}

}  // namespace

void sum_bins(const Job& job, const Windows& windows, int channel, int channels, int bin_row) {
  with_element(job.problem.type, [&](auto tag) HWY_ATTR {
    using T = decltype(tag);
    if (channels == kWindowChannels)
      return sum_bin_row<T, kWindowChannels>(job, windows, channel, bin_row);
    for (int c = 0; c < channels; ++c) sum_bin_row<T, 1>(job, windows, channel + c, bin_row);
  });
}

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::cpu {

HWY_EXPORT(sum_bins);
void sum_windows(const Job& job, const Windows& windows, int channel, int channels, int bin_row) {
  HWY_DYNAMIC_DISPATCH(sum_bins)(job, windows, channel, channels, bin_row);
}

}  // namespace roideploy::cpu
#endif
