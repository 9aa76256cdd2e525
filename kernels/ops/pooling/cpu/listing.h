// The first step of a plan: the taps of some of a sweep's boxes, as rows and columns of the map.
#pragma once

#include "ops/pooling/cpu/plan.h"

namespace roideploy::cpu {

// What is known of one part of a sweep until the sweep's source is chosen.
struct Listing {
  Sweep* sweep;
  uint32_t part;
  int first_box, end_box;
  size_t expected_taps;
  Buffer<int32_t> tap_rows{};  // of listed taps, whose `at` is still a column

  std::vector<Item> items{};
  int max_bins = 0, max_partials = 0;
  int64_t bins = 0;
  double loads = 0;
  int top = 0, bottom = -1;         // the first and last row that is read
  std::vector<uint64_t> touched{};  // as a sweep's, but empty if no ring can serve
};

constexpr int kMaxTouchedRows = 1 << 17;

inline int ring_pitch(Size map) {
  // The spare cell keeps rows from all falling into the same cache sets.
  return (divide_up(map.width, kBlock) * kBlock + 1) * kBlock;
}

inline int ring_capacity(Size map) {
  return int(kRingBytes / sizeof(float) / size_t(ring_pitch(map)));
}

// Whether each bin of an item reads other channels, so that no ring can serve it.
inline bool is_grouped(const Job& job) { return is_separable(job) && job.problem.groups() > 1; }

// Fills in the listing's members from `items` on, and its part of the sweep.
void list_taps(const Job& job, Listing& listing);

}  // namespace roideploy::cpu
