// Pastes an end-to-end detector's mask into its photo.
#pragma once

#include <cstdint>
#include <vector>

struct Mask {
  const float* cells;  // [rows, columns] of probabilities
  int rows, columns;
  const int32_t* box;  // left, top, and one past the right and the bottom. It may leave the photo
};

// One bilinear resize into the box. The pixels that reach `threshold` are returned as COCO's run
// lengths: down each column of the photo in turn, from a run of zeros on.
std::vector<int64_t> paste(const Mask& mask, float threshold, int height, int width);
