// A bin as a stream of taps: the cells that it reads, each with a weight.
#pragma once

#include "ops/pooling/problem.h"

namespace roideploy {

// The taps of Reduce::kSampleMax and of rotated boxes come in runs of this many, a run a sample.
constexpr int kSampleTaps = 4;

// A cell that stands twice shares its weight, since 0 would turn an infinite cell into NaN.
template <class R>
ROIDEPLOY_HD R share_of_high(const Between<R>& at) {
  return at.low == at.high ? R(0.5) : at.fraction;
}

// Calls fn(y, x, weight) for the four corners of each sample, in row-major order of the samples.
template <class R, class Fn>
ROIDEPLOY_HD void for_each_corner(const Bin<R>& bin, const Frame<R>* frame, Size map, R weight,
                                  Fn&& fn) {
  for (int ky = bin.y.first; ky < bin.y.end; ++ky) {
    const R v = bin.y.position(ky);
    const auto map_x = [&](R u) { return frame ? v * frame->sin + u * frame->cos + frame->x : u; };
    const auto map_y = [&](R u) { return frame ? v * frame->cos - u * frame->sin + frame->y : v; };
    int first = bin.x.first, end = bin.x.end;
    if (frame && end - first > 16) {  // bounds the time of a huge box by the area of the map
      narrow(first, end, R(-1), R(map.width), [&](int k) { return map_x(bin.x.position(k)); });
      narrow(first, end, R(-1), R(map.height), [&](int k) { return map_y(bin.x.position(k)); });
    }
    for (int kx = first; kx < end; ++kx) {
      const R u = bin.x.position(kx), at_x = map_x(u), at_y = map_y(u);
      if (!(at_x >= -1 && at_x <= R(map.width) && at_y >= -1 && at_y <= R(map.height))) continue;
      const Between<R> y = locate(at_y, map.height), x = locate(at_x, map.width);
      const R down = share_of_high(y), right = share_of_high(x);
      for (int corner = 0; corner < kSampleTaps; ++corner) {
        const bool below = corner >= 2, after = corner % 2;
        fn(below ? y.high : y.low, after ? x.high : x.low,
           (below ? down : 1 - down) * (after ? right : 1 - right) * weight);
      }
    }
  }
}

ROIDEPLOY_HD bool reads_by_sample(const Method& method) {
  return method.rotated || method.reduce == Reduce::kSampleMax;
}

// Calls fn(y, x, weight) for each tap of a bin. A slope is asked only of operators with offsets.
template <class R, class Fn>
ROIDEPLOY_HD void for_each_tap(const Problem& problem, const Region<R>& region, const Bin<R>& bin,
                               Slope slope, Fn&& fn) {
  const Size map = problem.maps[region.level];
  if (reads_by_sample(problem.method)) {
    const bool rotated = problem.method.rotated;
    const R weight = problem.method.reduce == Reduce::kSum ? bin.y.weight * bin.x.weight : R(1);
    for_each_corner(bin, rotated ? &region.frame : nullptr, map, weight, fn);
    return;
  }
  for_each_tap(bin.y, map.height, slope == Slope::kAlongY, [&](int y, R along_y) {
    for_each_tap(bin.x, map.width, slope == Slope::kAlongX,
                 [&](int x, R along_x) { fn(y, x, along_y * along_x); });
  });
}

// Reduces the taps of one bin in one channel. The maxima keep the first winner. A NaN cell never
// wins, and a NaN sample beats any number.
template <class R>
struct Reducer {
  R value;
  R sample = 0;
  int64_t winner = -1;  // the tap, or for Reduce::kSampleMax the sample, that gave `value`

  // `index` counts the bin's taps from 0.
  ROIDEPLOY_HD void add(Reduce reduce, int64_t index, R weight, R cell) {
    if (reduce == Reduce::kSum) {
      value = multiply_add(weight, cell, value);
      return;
    }
    if (reduce == Reduce::kSampleMax) {
      sample = multiply_add(weight, cell, index % kSampleTaps == 0 ? R(0) : sample);
      if (index % kSampleTaps != kSampleTaps - 1) return;
      cell = sample;
      index /= kSampleTaps;
    }
    if (reduce == Reduce::kSampleMax ? !(cell <= value) && !std::isnan(value) : cell > value) {
      value = cell;
      winner = index;
    }
  }

  // Whether a tap has a share in the result, once all were added.
  ROIDEPLOY_HD bool counts(Reduce reduce, int64_t index) const {
    return reduce == Reduce::kSum ||
           winner == (reduce == Reduce::kSampleMax ? index / kSampleTaps : index);
  }
};

// The derivative of a bin's result with respect to a tap that counts.
template <class R>
ROIDEPLOY_HD R derivative(Reduce reduce, R weight) {
  return reduce == Reduce::kCellMax ? R(1) : weight;
}

}  // namespace roideploy
