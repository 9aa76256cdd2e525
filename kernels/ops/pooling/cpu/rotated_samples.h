// Lists the taps of many samples of a rotated box at once.
#pragma once

#include "ops/pooling/cpu/plan.h"

namespace roideploy::cpu {

constexpr size_t kSamplesAtOnce = 4;

// Positions along a box's two sides. Both arrays are padded to a multiple of kSamplesAtOnce.
struct RotatedSamples {
  const float *u, *v;
  size_t count;
  float weight;
};

// Writes the taps that for_each_corner gives, and each one's row, for the padding too. It gives up
// and returns false if a sample lies off the map.
bool list_rotated_samples(const RotatedSamples& samples, const Frame<float>& frame, Size map,
                          Tap* taps, int32_t* rows);

}  // namespace roideploy::cpu
