// The variant "lines", for NCHW maps. A warp takes eight bins of one row, and each of a bin's four
// lanes takes one of its columns. So each load of the warp reads along one line of the map.
#include "ops/pooling/cuda/axes.h"

namespace roideploy::cuda {
namespace {

constexpr int kBinLanes = 4;
constexpr int kWarpBins = kWarp / kBinLanes;
constexpr int kChannels = 8;

// Adds two rows of one column of cells, in each channel up to `last`.
template <class T>
__device__ __forceinline__ void add_rows(const T* plane, int step, int last, TapPair rows,
                                         Tap column, float (&sums)[kChannels]) {
  const T* const upper = plane + (column.offset + rows.first.offset);
  const T* const lower = plane + (column.offset + rows.second.offset);
  T cells[2][kChannels] = {};
  for (int c = 0; c < kChannels; ++c) {
    if (c > last) continue;
    cells[0][c] = __ldg(upper + int64_t(c) * step);
    cells[1][c] = __ldg(lower + int64_t(c) * step);
  }
  for (int c = 0; c < kChannels; ++c) {
    sums[c] = multiply_add(rows.first.weight * column.weight, convert<float>(cells[0][c]), sums[c]);
    sums[c] =
        multiply_add(rows.second.weight * column.weight, convert<float>(cells[1][c]), sums[c]);
  }
}

// Adds the values of two lanes that are `distance` apart. The lower lane gets the sums of the first
// kHalf values, and the upper one those of the next.
template <int kHalf>
__device__ __forceinline__ void fold(float (&values)[kChannels], int lane, int distance) {
  const bool is_upper = lane & distance;
  for (int c = 0; c < kHalf; ++c) {
    const float kept = is_upper ? values[c + kHalf] : values[c];
    const float given = is_upper ? values[c] : values[c + kHalf];
    values[c] = kept + __shfl_xor_sync(kWholeWarp, given, distance);
  }
}

// Bin (i,j) in the channels from `plane` on. The whole warp calls this; j may lie past the last.
template <class T>
__device__ __forceinline__ void pool_row(const Axes<T>& axes, Size bins, int i, int j,
                                         const T* plane, int last, T* out) {
  const int lane = threadIdx.x % kBinLanes;
  const int row_pairs = axes.rows.counts[i];
  const int taps = j < bins.width ? 2 * axes.columns.counts[j] : 0;
  float totals[kChannels] = {};
#pragma unroll 1
  for (int t = lane; t < taps; t += kBinLanes) {
    const TapPair& pair = axes.columns.pairs_of(j)[t / 2];
    const Tap tap = t % 2 ? pair.second : pair.first;
    const TapPair* const rows = axes.rows.pairs_of(i);
#pragma unroll 1
    for (int n = 0; n < row_pairs; ++n) {
      // The usual case gets code of its own, with no guards.
      if (last >= kChannels - 1) {
        add_rows(plane, axes.channel_stride, kChannels - 1, rows[n], tap, totals);
      } else {
        add_rows(plane, axes.channel_stride, last, rows[n], tap, totals);
      }
    }
  }
  fold<4>(totals, lane, 2);
  fold<2>(totals, lane, 1);
  const bool reads = row_pairs > 0 && taps > 0;
  for (int n = 0; n < 2; ++n) {
    const int c = 2 * lane + n;
    if (j < bins.width && c <= last)
      out[(c * bins.height + i) * bins.width + j] = convert<T>(reads ? totals[n] : axes.fill);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kLightResidentBlocks)
    pool_lines(const __grid_constant__ Problem problem, const Runs runs, T* const output) {
  for_each_run(problem, runs, output, [&](const Axes<T>& axes, int channel, int channels, T* out) {
    const Size bins = problem.output;
    const int places = bins.height * divide_up(bins.width, kWarpBins);
    // The warps take neighbouring rows of the same channels, which share cells.
    int place = threadIdx.x / kWarp, first = 0;
    for (;; place += kThreads / kWarp) {
      for (; place >= places; place -= places) first += kChannels;
      if (first >= channels) break;
      int i = place, j = threadIdx.x % kWarp / kBinLanes;
      for (; i >= bins.height; i -= bins.height) j += kWarpBins;
      // A box that reads nothing may belong to an empty batch, which has no data.
      const T* const plane =
          axes.image + (axes.image ? (channel + first) * axes.channel_stride : 0);
      pool_row(axes, bins, i, j, plane, channels - first - 1, out + first * problem.bins());
    }
  });
}

}  // namespace

void forward_lines(const Problem& problem, void* output, void* stream) {
  const Runs runs = Runs::filling_the_device(problem, 32);
  with_narrow_type(problem.type, [&](auto tag) {
    using T = decltype(tag);
    launch(pool_lines<T>, runs.jobs, stream, problem, runs, static_cast<T*>(output));
  });
}

}  // namespace roideploy::cuda
