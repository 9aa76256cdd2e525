// One bilinear sample: where it lies, its value and its gradients.
#pragma once

#include "ops/deform/problem.h"

namespace roideploy::deform {

constexpr int kCorners = 4;  // in row-major order

// A place along an axis, between `cell` and the next one.
template <class R>
struct Coordinate {
  int cell;
  R fraction;

  // Only a place that is next to a cell becomes an integer. Any other has no neighbour on the map,
  // and a NaN lives on in the fraction.
  static ROIDEPLOY_HD Coordinate of(R place, int cells) {
    if (!(place >= -1 && place < R(cells))) return {-2, place != place ? place : R(0)};
    const int cell = int(place) - (place < R(int(place)));
    return {cell, place - R(cell)};
  }

  ROIDEPLOY_HD R weight(int side) const { return side ? fraction : 1 - fraction; }
  ROIDEPLOY_HD bool has(int side, int cells) const {
    return unsigned(cell + side) < unsigned(cells);
  }
};

// Adds to the gradients of one sample's offsets and mask. `sums` holds, for each corner, the sum
// over the channels of its value times the incoming gradient.
template <class R>
ROIDEPLOY_HD void add_slopes(const Gradients& gradients, Position at, int64_t plane, R down,
                             R right, R mask, const R* sums) {
  const R upper = (1 - right) * sums[0] + right * sums[1];
  const R lower = (1 - right) * sums[2] + right * sums[3];
  if (gradients.offsets.data) {
    R* const along_y = element<R>(gradients.offsets, at.image, 2 * plane, at.row, at.column);
    *along_y += mask * (lower - upper);
    along_y[gradients.offsets.strides[1]] +=
        mask * ((1 - down) * (sums[1] - sums[0]) + down * (sums[3] - sums[2]));
  }
  if (gradients.mask.data) {
    *element<R>(gradients.mask, at.image, plane, at.row, at.column) +=
        (1 - down) * upper + down * lower;
  }
}

template <class T, class R = Real<T>>
struct Sample {
  Coordinate<R> y, x;
  R mask;
  bool on_map[kCorners];

  ROIDEPLOY_HD Sample(const Problem& problem, Position at, int group, int tap) {
    const int64_t plane = problem.plane(group, tap);
    const T* const offset = element<T>(problem.offsets, at.image, 2 * plane, at.row, at.column);
    const int top = problem.y.origin(at.row, tap / problem.x.kernel);
    const int left = problem.x.origin(at.column, tap % problem.x.kernel);
    y = Coordinate<R>::of(R(top) + convert<R>(offset[0]), problem.y.cells);
    x = Coordinate<R>::of(R(left) + convert<R>(offset[problem.offsets.strides[1]]),
                          problem.x.cells);
    mask = problem.mask.data
               ? convert<R>(*element<T>(problem.mask, at.image, plane, at.row, at.column))
               : R(1);
    for (int n = 0; n < kCorners; ++n)
      on_map[n] = y.has(n / 2, problem.y.cells) && x.has(n % 2, problem.x.cells);
  }

  ROIDEPLOY_HD R share(int corner) const { return y.weight(corner / 2) * x.weight(corner % 2); }
  ROIDEPLOY_HD R weight(int corner) const { return share(corner) * mask; }
  // A corner with no share is not read, so its NaN or infinity does not spread.
  ROIDEPLOY_HD bool counts(int corner) const { return on_map[corner] && share(corner) != 0; }

  // From the start of a channel of that map.
  ROIDEPLOY_HD int64_t distance(const RoideployTensor& map, int corner) const {
    return (y.cell + corner / 2) * map.strides[2] + (x.cell + corner % 2) * map.strides[3];
  }

  ROIDEPLOY_HD R value(const RoideployTensor& features, int image, int channel) const {
    const T* const cells = element<T>(features, image, channel);
    R sum = 0;
    for (int n = 0; n < kCorners; ++n) {
      const R cell = counts(n) ? convert<R>(cells[distance(features, n)]) : R(0);
      sum = multiply_add(weight(n), cell, sum);
    }
    return sum;
  }
};

template <class T>
ROIDEPLOY_HD void sample_run(const Problem& problem, Position at, int tap, Run run, T* columns) {
  const Sample<T> sample(problem, at, run.group, tap);
  T* const first = columns + problem.column_at(at, tap, run.first);
  for (int c = 0; c < run.count; ++c) {
    first[c * problem.channel_step()] =
        convert<T>(sample.value(problem.features, at.image, run.first + c));
  }
}

// Calls add(cell, value, row) for each share of the run's samples in the features' gradient.
template <class T, class Add>
ROIDEPLOY_HD void spread_run(const Problem& problem, Position at, int tap, Run run,
                             const T* incoming, const RoideployTensor& gradient, Add add) {
  using R = Real<T>;
  const Sample<T> sample(problem, at, run.group, tap);
  for (int channel = run.first; channel < run.first + run.count; ++channel) {
    const R value = convert<R>(incoming[problem.column_at(at, tap, channel)]);
    R* const cells = element<R>(gradient, at.image, channel);
    for (int n = 0; n < kCorners; ++n) {
      if (!sample.counts(n)) continue;
      add(cells + sample.distance(gradient, n), sample.weight(n) * value, sample.y.cell + n / 2);
    }
  }
}

// `run` must be all that is sampled of its group.
template <class T>
ROIDEPLOY_HD void differentiate_run(const Problem& problem, Position at, int tap, Run run,
                                    const T* incoming, const Gradients& gradients) {
  using R = Real<T>;
  const Sample<T> sample(problem, at, run.group, tap);
  R sums[kCorners] = {};
  for (int channel = run.first; channel < run.first + run.count; ++channel) {
    const R value = convert<R>(incoming[problem.column_at(at, tap, channel)]);
    const T* const cells = element<T>(problem.features, at.image, channel);
    for (int n = 0; n < kCorners; ++n) {
      if (!sample.on_map[n]) continue;
      const R cell = convert<R>(cells[sample.distance(problem.features, n)]);
      sums[n] = multiply_add(value, cell, sums[n]);
    }
  }
  add_slopes(gradients, at, problem.plane(run.group, tap), sample.y.fraction, sample.x.fraction,
             sample.mask, sums);
}

}  // namespace roideploy::deform
