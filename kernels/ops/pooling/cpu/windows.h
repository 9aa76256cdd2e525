// Position-sensitive bins each read a plane of their own, so channels cannot share a load. Instead
// a load takes a *window* of neighbouring cells, and a row of bins is summed side by side.
#pragma once

#include "ops/pooling/cpu/plan.h"

namespace roideploy::cpu {

constexpr int kWindow = 4;  // cells
constexpr int kQuad = 4;    // bins, whose sums fill 128 bits
constexpr int kTile = 2 * kQuad;
constexpr int kWindowChannels = 2;  // that are summed together
constexpr int kLineBytes = 64;

// A window for each bin of a tile, which is two quads of one row of bins. Wide bins take several
// passes. A cell that the bin does not read has the weight 0, and counts for nothing even if NaN.
struct Pass {
  float weights[kQuad][2 * kWindow];  // by the bin in its quad, and then by the quad
  int32_t at[2][kQuad];               // from the map's row, in the plane of the row's first bin
};

// The first column of bins in a quad. The last quad overlaps the one before it, so that it is
// whole.
inline int quad_column(int quad, int columns) {
  return std::max(std::min(quad * kQuad, columns - kQuad), 0);
}

// The taps of a few boxes, for all channels.
struct Windows {
  struct Placed {
    int64_t features, output;  // where the box's image and its results start
    // The cache lines that it prefetches, of the planes of the next row of bins.
    int32_t first_line = 0, lines = 0;
  };
  std::vector<Placed> boxes;
  // For each row of bins and then for each box, the map's rows that it reads.
  Buffer<Tap> rows;
  std::vector<uint32_t> row_starts;
  // For each box and then for each tile.
  Buffer<Pass> passes;
  std::vector<uint32_t> pass_starts;
};

bool suits_windows(const Job& job);

// For boxes that are not padding, sorted by image and from top to bottom.
void pool_by_windows(const Job& job, const std::vector<Box>& boxes,
                     const RoideployContext& context);

// Writes one row of bins in up to kWindowChannels output channels, with the instruction set in use.
void sum_windows(const Job& job, const Windows& windows, int channel, int channels, int bin_row);

}  // namespace roideploy::cpu
