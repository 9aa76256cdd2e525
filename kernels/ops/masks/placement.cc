#include "ops/masks/placement.h"

#include <algorithm>

#include "core/error.h"
#include "core/numeric.h"

namespace roideploy::masks {
namespace {

constexpr int kMaxCells = 4096;
constexpr float kMaxCoordinate = 1 << 30;
constexpr size_t kSpareWeights = 16;

struct Pixels {
  int64_t begin, end;
};

// `position(n)` is where the `n`th of the pixels lies among the cells, from -1 on.
template <class Position>
Axis make_axis(Pixels pixels, int cells, const Position& position) {
  Axis axis;
  if (pixels.end <= pixels.begin) return axis;
  axis.first_pixel = int(pixels.begin);
  const int count = axis.pixels = int(pixels.end - pixels.begin);
  axis.stays.resize(size_t(count) + kSpareWeights);
  axis.moves.resize(size_t(count) + kSpareWeights);
  std::vector<int> firsts(size_t(count), 0);
  for (int n = 0; n < count; ++n) {
    const float at = position(n);
    const int cell = firsts[size_t(n)] = int(at) - (at < 0);
    const float move = axis.moves[size_t(n)] = at - float(cell);
    axis.stays[size_t(n)] = 1 - move;
  }
  axis.spans.reserve(size_t(cells + 1));
  for (int begin = 0, end = 0; begin < count; begin = end) {
    const int cell = firsts[size_t(begin)];
    while (end < count && firsts[size_t(end)] == cell) ++end;
    axis.spans.push_back({begin, end, clamp(cell, 0, cells - 1), lesser(cell + 1, cells - 1)});
  }
  return axis;
}

// The mask is resized to the pixels of `box`, of which only those in `visible` are pasted.
Axis resized(Pixels box, Pixels visible, int cells) {
  const float scale = float(cells) / float(greater<int64_t>(box.end - box.begin, 1));
  const Pixels pixels{greater(box.begin, visible.begin), lesser(box.end, visible.end)};
  const auto hidden = float(pixels.begin - box.begin);
  return make_axis(pixels, cells,
                   [=](int n) { return resized_position(scale, hidden + float(n)); });
}

// torchvision grows the box with the mask's border, and cuts it to whole pixels.
Pixels whole_pixels(float start, float end, int cells) {
  const float centre = (end + start) / 2, half = (end - start) / 2 * float((cells + 2.0) / cells);
  const auto first = int64_t(centre - half), last = int64_t(centre + half);
  return {first, greater(first, last) + 1};
}

// detectron2 and mmdetection paste no further on a CPU.
Pixels near(float start, float end, int length) {
  return {greater<int64_t>(int64_t(std::floor(start)) - 1, 0),
          lesser<int64_t>(int64_t(std::ceil(end)) + 1, length)};
}

Axis at_pixel_centres(float start, float end, int length, int cells) {
  const Pixels pixels = near(start, end, length);
  return make_axis(pixels, cells + 2, [=](int n) {
    const float centre = float(int(pixels.begin) + n) + 0.5f;
    // mmdetection keeps a box with no side, and reads the middle of its mask.
    if (start == end) return centre == start ? 0 : 0.5f * float(cells) + 0.5f;
    return clamp((centre - start) / (end - start) * float(cells) + 0.5f, 0.0f, float(cells + 1));
  });
}

// `along` is 0 for x and 1 for y.
Axis lay(const RoideployMasks& masks, size_t index, size_t along) {
  const int length = along ? masks.height : masks.width, cells = along ? masks.rows : masks.columns;
  const size_t at = 4 * index + along;
  const float start = masks.boxes[at], end = masks.boxes[at + 2];
  const bool is_whole = masks.rule == ROIDEPLOY_WHOLE_PIXELS;
  if (masks.mask_boxes) {
    return resized({masks.mask_boxes[at], masks.mask_boxes[at + 2]},
                   is_whole ? Pixels{0, length} : near(start, end, length), cells);
  }
  return is_whole ? resized(whole_pixels(start, end, cells), {0, length}, cells + 2)
                  : at_pixel_centres(start, end, length, cells);
}

}  // namespace

Placement::Placement(const RoideployMasks& masks, size_t index)
    : y(lay(masks, index, 1)), x(lay(masks, index, 0)) {
  const int border = masks.mask_boxes ? 0 : 1;
  columns = size_t(masks.columns + 2 * border);
  cells.resize(size_t(masks.rows + 2 * border) * columns);
  const float* from = masks.cells + index * size_t(masks.rows) * size_t(masks.columns);
  for (int row = 0; row < masks.rows; ++row, from += masks.columns)
    std::copy_n(from, masks.columns, &cells[place(row + border, border)]);
}

void check(const RoideployMasks& masks) {
  if (lesser(masks.rows, masks.columns) < 1 || greater(masks.rows, masks.columns) > kMaxCells) {
    refuse("a mask has ", masks.rows, " by ", masks.columns,
           " cells, but each side must be from 1 to ", kMaxCells);
  }
  if (lesser(masks.height, masks.width) < 1)
    refuse("the photo has ", masks.height, " by ", masks.width, " pixels");
  if (masks.rule != ROIDEPLOY_WHOLE_PIXELS && masks.rule != ROIDEPLOY_PIXEL_CENTRES)
    refuse("unknown rule ", masks.rule);
  if (!(masks.threshold >= 0 && is_finite(masks.threshold)))
    refuse("the threshold is ", masks.threshold, ", but must be finite and not negative");
  if (masks.count > 0 && !(masks.cells && masks.boxes)) refuse("the cells or the boxes are null");
  for (size_t at = 0; at < 4 * masks.count; ++at) {
    if (!(std::fabs(masks.boxes[at]) <= kMaxCoordinate))
      refuse("row ", at / 4, " has the coordinate ", masks.boxes[at]);
  }
}

}  // namespace roideploy::masks
