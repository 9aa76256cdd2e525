#include "mask.h"

#include <algorithm>
#include <cmath>

namespace {

// The two cells that a pixel reads, and the second one's share.
struct Taps {
  int first, second;
  float share;
};

// As in OpenCV's INTER_LINEAR and PyTorch's bilinear `interpolate`.
Taps taps_of(int pixel, int pixels, int cells) {
  const float at = std::max(float(cells) / float(pixels) * (pixel + 0.5f) - 0.5f, 0.0f);
  const int first = std::min(int(at), cells - 1);
  return {first, std::min(first + 1, cells - 1), at - first};
}

float blend(float first, float second, float share) { return first * (1 - share) + second * share; }

}  // namespace

std::vector<int64_t> paste(const Mask& mask, float threshold, int height, int width) {
  const int left = mask.box[0], top = mask.box[1], right = mask.box[2], bottom = mask.box[3];
  std::vector<int64_t> runs;
  int64_t end = 0;  // of the last run
  for (int x = std::max(left, 0); x < std::min(right, width); ++x) {
    const Taps across = taps_of(x - left, right - left, mask.columns);
    const auto in_row = [&](int row) {
      const float* cells = mask.cells + row * mask.columns;
      return blend(cells[across.first], cells[across.second], across.share);
    };
    for (int y = std::max(top, 0); y < std::min(bottom, height); ++y) {
      const Taps down = taps_of(y - top, bottom - top, mask.rows);
      if (blend(in_row(down.first), in_row(down.second), down.share) < threshold) continue;
      const int64_t place = int64_t(x) * height + y;
      if (runs.empty() || place > end) runs.insert(runs.end(), {place - end, 0});
      ++runs.back();
      end = place + 1;
    }
  }
  if (const int64_t rest = int64_t(height) * width - end) runs.push_back(rest);
  return runs;
}
