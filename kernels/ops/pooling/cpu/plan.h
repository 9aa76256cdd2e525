// A plan holds the taps of many boxes, worked out once and then applied to every block of channels.
#pragma once

#include <vector>

#include "cpu/buffer.h"
#include "cpu/isa.h"
#include "ops/pooling/taps.h"

namespace roideploy::cpu {

constexpr size_t kRingBytes = 5 << 20;
constexpr int kItemBins = 1024;  // an item has more only if one row of bins does
// Bounds the rows that an item reads times its columns of bins.
constexpr int kItemPartials = 16384;

// One pass over the boxes, forward or backward.
struct Job {
  const Problem& problem;
  void* output;  // in a backward pass, the output's gradient, which is only read
  int output_type;
  Slope slope = Slope::kNone;
  const Gradients* gradients = nullptr;
};

struct Tap {
  int32_t at;  // in elements of the sweep's source
  float weight;
};

// One bin of a listed item. Its taps follow those of the bin before.
struct Run {
  uint32_t end;  // among the item's taps
  float initial;
};

// A rectangle of one box's bins. Its taps have one of two forms.
//
// Listed: a Run for each bin, from `runs` on.
// Separable: the `reads` map rows, then `across` taps for each column of bins, then `down` taps for
// each row of bins, which index the first pass's results (or with groups, those rows), then
// `holes`: rows (i) and columns (~j) of bins that read nothing.
struct Item {
  int32_t box;
  int16_t row, rows, column, columns;
  int32_t top, bottom;  // the first and last map row that it reads
  int32_t reads, across, down, holes;
  Tap* taps;
  const Run* runs;
};

// Where the SIMD executors find a block of channels.
enum class Source {
  kRing,    // in scratch [rows, W, kBlock], into which each row is transposed when needed
  kPixels,  // in place, in a channels-last map
  kPlanes,  // in place, a few channels at a time: for boxes too sparse to repay the transposing
  kDirect   // nowhere: the scalar executor works from the geometry, with no taps
};

// A box to plan, with its estimate_taps.
struct Box {
  int32_t index;
  float taps;
};

// The taps of some of a sweep's boxes. Each part may be listed by another thread.
struct Part {
  Buffer<Tap> taps;
  Buffer<Run> runs;
};

// The items that read the same channels of the same image, in the order of their bottom rows.
struct Sweep {
  int level, image, klass;
  int group_row, group_column;
  const Box* boxes;
  int box_count;
  double expected_taps;
  bool direct;  // its boxes have too many taps to list

  Source source = Source::kDirect;
  bool separable = false;
  int channels = kBlock;  // of a unit
  std::vector<Item> items{};
  std::vector<Part> parts{};
  Buffer<Tap> tap_memory{};            // which the parts borrow
  int max_bins = 0, max_partials = 0;  // of an item
  double cycles = 0;                   // an estimate, for one block

  int top = 0;
  std::vector<uint64_t> touched{};  // for each row from `top` on, a bit for each strip that is read
  int strip_shift = 0;              // a strip is 1 << strip_shift cells wide
  int ring_rows = 0, ring_pitch = 0;

  size_t ring_floats() const {
    return source == Source::kRing ? size_t(ring_rows) * ring_pitch : 0;
  }
  int ring_row(int y) const { return (y - top) % ring_rows * ring_pitch; }
};

// The bins whose group cell is `cell` start here.
inline int first_bin(int cell, int cells, int bins) { return divide_up(cell * bins, cells); }

bool is_separable(const Job& job);

// The groups among which an image's boxes are split into sweeps. Separable items span them all.
inline Size sweep_groups(const Job& job) {
  return is_separable(job) ? Size{1, 1} : job.problem.method.groups;
}

// An upper estimate of the taps that planning a box stores, or infinity if it cannot be planned.
double estimate_taps(const Job& job, const Region<float>& region);

// Fills in sweeps whose members up to `direct` are set. The result is the same on any threads.
void plan(const Job& job, std::vector<Sweep>& sweeps, const RoideployContext& context);

}  // namespace roideploy::cpu
