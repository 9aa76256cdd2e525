// The geometry that all pooling operators share, on the host and on the device.
//
// An operator turns a box into a Region, and each axis of each bin into a Line of equally spaced
// samples. From there on, no executor knows which operator it serves. Rounding, range tests and
// grid sizes are jumps, so this code is built without fused multiply-add: every device decides
// alike, but for the last bit of a rotated box's sine and cosine.
#pragma once

#include "core/numeric.h"

namespace roideploy {

constexpr int kMaxLevels = ROIDEPLOY_MAX_INPUTS - 1;
constexpr int kMaxOutputSide = 4096;
constexpr int kMaxSamples = 256;
constexpr int kMaxMapSide = 1 << 24;  // beyond it, float32 cannot tell one cell from the next

struct Size {
  int height, width;
};

// One axis of a box, in cells of its feature map.
template <class R>
struct Span {
  R start, length;
  R bin;        // the distance from one bin to the next
  R samples;    // in a bin; a whole number that may not fit an int
  R low, high;  // samples outside these read nothing
  int bins;
  int size;  // of the map
  R end;     // for operators that place a sample exactly there
};

// Places a rotated box, whose spans are relative to its centre, on the map.
template <class R>
struct Frame {
  R cos, sin, x, y;
};

enum class State { kPooled, kZeros, kBad };

template <class R>
struct Region {
  State state;
  int level, image;
  Span<R> y, x;
  Frame<R> frame;
};

// The samples of one bin along one axis. Those from `first` to before `end` read the map.
template <class R>
struct Line {
  R base, extent, divisor, phase;
  int first, end;
  R weight;      // of each sample
  bool whole;    // the samples are the cells `first` to `end` themselves
  bool clipped;  // some samples lie outside the map, and count as zeros

  ROIDEPLOY_HD R position(int k) const { return base + (R(k) + phase) * extent / divisor; }
  ROIDEPLOY_HD bool empty() const { return first >= end; }
};

// The two cells that a position lies between. They are one cell at a whole or clamped position.
template <class R>
struct Between {
  int low, high;
  R fraction;
};

template <class R>
ROIDEPLOY_HD Between<R> locate(R position, int size) {
  const R clamped = clamp(position, R(0), R(size - 1));
  const int low = int(clamped);
  const R fraction = clamped - R(low);
  return {low, low + (fraction > 0), fraction};
}

template <class R>
struct Ends {
  R start, end;
};

// Scales the two ends of a box. Ends so far away that later sums would overflow are drawn in, in
// proportion, to where they are still far outside any map.
template <class R>
ROIDEPLOY_HD_SHARED Ends<R> scale_ends(R start, R end, R scale) {
  const R farthest = R(0x1p100), far = R(0x1p60);
  const R largest = greater(std::fabs(start), std::fabs(end));
  const auto scaled = [&](R value) {
    if (largest * scale <= farthest || std::fabs(value) * scale <= far) return value * scale;
    return std::copysign(greater(std::fabs(value) / largest * farthest, far), value);
  };
  return {scaled(start), scaled(end)};
}

// Narrows [first, end) to where the monotonic value(k) lies in [low, high], by bisection.
template <class R, class Value>
ROIDEPLOY_HD void narrow(int& first, int& end, R low, R high, Value value) {
  if (first >= end) return;
  const R head = value(first), tail = value(end - 1);
  if (head >= low && head <= high && tail >= low && tail <= high) return;
  const bool rising = head <= tail;
  for (int side = 0; side < 2; ++side) {
    int from = first, to = end;
    while (from < to) {
      const int middle = from + (to - from) / 2;
      const R at = value(middle);
      const bool is_entry = side == 0, crosses_low = rising == is_entry;
      const bool within = crosses_low ? at >= low : at <= high;
      if (within == is_entry) {
        to = middle;
      } else {
        from = middle + 1;
      }
    }
    (side == 0 ? first : end) = from;
  }
}

// Keeps the samples of a line that lie within its span's limits.
template <class R>
ROIDEPLOY_HD void clip(Line<R>& line, const Span<R>& span) {
  const int count = line.end;
  narrow(line.first, line.end, span.low, span.high, [&](int k) { return line.position(k); });
  line.clipped = line.clipped || line.first > 0 || line.end < count;
}

// Calls fn(cell, weight) for each cell that a line reads, once and in rising order. With `slope`,
// the weights are those of the derivative with respect to the line's position.
template <class R, class Fn>
ROIDEPLOY_HD void for_each_tap(const Line<R>& line, int size, bool slope, Fn&& fn) {
#ifndef __CUDA_ARCH__  // on a device, a second copy of `fn` costs more than this saves
  if (line.whole) {
    for (int cell = line.first; cell < line.end; ++cell) fn(cell, line.weight);
    return;
  }
#endif
  const int step = line.extent < 0 ? -1 : 1;
  int left = line.end - line.first;
  int k = step < 0 ? line.end - 1 : line.first;
  const auto sample = [&] {
    return line.whole ? Between<R>{k, k, 0} : locate(line.position(k), size);
  };
  Between<R> next = sample();
  R carried = 0;  // what the samples so far give to the next cell
  for (int cell = 0; left > 0 || carried > 0;) {
    cell = carried > 0 ? cell + 1 : next.low;
    R weight = carried;
    carried = 0;
    while (left > 0 && next.low == cell) {
      const R share = slope ? R(next.high - next.low) : next.fraction;
      weight += R(!slope) - share;
      carried += share;
      k += step;
      if (--left > 0) next = sample();
    }
    fn(cell, weight * line.weight);
  }
}

}  // namespace roideploy
