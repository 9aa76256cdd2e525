// The SIMD steps. They take any type but float64, if each cell's channels are adjacent.
#pragma once

#include <vector>

#include "ops/attention/problem.h"

namespace roideploy::attention {

// For each point of one head, in the order of its locations, what its level settles.
// Each list goes on to the end of a whole vector.
struct PointTable {
  std::vector<float> width, height;
  std::vector<int32_t> first;         // the element at which its level starts
  std::vector<int32_t> across, down;  // the step to the next cell, or 0 if the level has none
};

// One head of so many queries from `first` on. `cells` are that head's, as the table places them.
// The locations and the weights must be dense.
void attend_queries(const Problem& problem, const PointTable& table, const void* cells, Row first,
                    int64_t queries, void* output);

// Adds to the wanted gradients, for one head of so many queries from `first` on, on one level.
void differentiate_level(const Problem& problem, Row first, int64_t queries, Level level,
                         int64_t index, const void* incoming, const Gradients& gradients);

}  // namespace roideploy::attention
