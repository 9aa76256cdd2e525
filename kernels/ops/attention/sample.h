// The bilinear sample at one location, and the plain loops over it that the devices share.
#pragma once

#include "ops/attention/problem.h"

namespace roideploy::attention {

constexpr int kCorners = 4;  // in the order of rows

template <class T>
class Sample {
 public:
  using R = Real<T>;

  ROIDEPLOY_HD Sample(const Problem& problem, Row row, Level level, int64_t index, int64_t point)
      : level_(level),
        attention_(convert<R>(*point_in<const T>(problem.weights, row, index, point))) {
    const R* const location = point_in<const R>(problem.locations, row, index, point);
    const R x = location[0] * R(level.width) - R(0.5);
    const R y = location[problem.locations.strides[5]] * R(level.height) - R(0.5);
    if (x >= -1 && x < R(level.width) && y >= -1 && y < R(level.height)) {  // which NaN is not
      left_ = int(x) - (x < 0);
      top_ = int(y) - (y < 0);
      right_share_ = x - R(left_);
      lower_share_ = y - R(top_);
    }
  }

  // Whether that corner is on the level. Those that are not count as zeros, and are never read.
  ROIDEPLOY_HD bool counts(int corner) const {
    return unsigned(left_ + corner % 2) < unsigned(level_.width) &&
           unsigned(top_ + corner / 2) < unsigned(level_.height);
  }
  ROIDEPLOY_HD int64_t cell(int corner) const {
    return level_.start + int64_t(top_ + corner / 2) * level_.width + left_ + corner % 2;
  }
  ROIDEPLOY_HD R weight(int corner) const { return attention_ * (across(corner) * down(corner)); }

  // `products` has, for each corner, the sum over the channels of its value times their gradient.
  ROIDEPLOY_HD void add_gradients(const Gradients& gradients, Row row, int64_t index, int64_t point,
                                  const R* products) const {
    R sample = 0, slope_x = 0, slope_y = 0;
    for (int n = 0; n < kCorners; ++n) {
      sample += across(n) * down(n) * products[n];
      slope_x += (n % 2 ? down(n) : -down(n)) * products[n];
      slope_y += (n / 2 ? across(n) : -across(n)) * products[n];
    }
    if (gradients.weights.data) *point_in<R>(gradients.weights, row, index, point) += sample;
    if (!gradients.locations.data || left_ == kNowhere) return;
    R* const location = point_in<R>(gradients.locations, row, index, point);
    location[0] += attention_ * R(level_.width) * slope_x;
    location[gradients.locations.strides[5]] += attention_ * R(level_.height) * slope_y;
  }

 private:
  static constexpr int kNowhere = -2;

  ROIDEPLOY_HD R across(int corner) const { return corner % 2 ? right_share_ : 1 - right_share_; }
  ROIDEPLOY_HD R down(int corner) const { return corner / 2 ? lower_share_ : 1 - lower_share_; }

  Level level_;
  R attention_, right_share_ = 0, lower_share_ = 0;
  int left_ = kNowhere, top_ = kNowhere;
};

// Calls fn(cell, weight) for each corner that a row reads on one level.
template <class T, class Fn>
ROIDEPLOY_HD void for_each_corner(const Problem& problem, Row row, Level level, int64_t index,
                                  const Fn& fn) {
  for (int64_t point = 0; point < problem.points(); ++point) {
    const Sample<T> sample(problem, row, level, index, point);
    for (int n = 0; n < kCorners; ++n) {
      if (sample.counts(n)) fn(sample.cell(n), sample.weight(n));
    }
  }
}

// The same on all levels.
template <class T, class Fn>
ROIDEPLOY_HD void for_each_corner(const Problem& problem, Row row, const Fn& fn) {
  Level level;
  for (int64_t index = 0; index < problem.levels(); ++index) {
    level = problem.level_after(level, index);
    for_each_corner<T>(problem, row, level, index, fn);
  }
}

// One element of the output.
template <class T>
ROIDEPLOY_HD T attend(const Problem& problem, Row row, int64_t channel) {
  using R = Real<T>;
  const int64_t offset = channel * problem.value.strides[3];
  R sum = 0;
  for_each_corner<T>(problem, row, [&](int64_t cell, R weight) {
    sum = multiply_add(weight, convert<R>(cell_in<const T>(problem.value, row, cell)[offset]), sum);
  });
  return convert<T>(sum);
}

// Adds to the gradients of one point's location and weight. `incoming` is its row's.
template <class T>
ROIDEPLOY_HD void differentiate(const Problem& problem, Row row, Level level, int64_t index,
                                int64_t point, const T* incoming, const Gradients& gradients) {
  using R = Real<T>;
  const Sample<T> sample(problem, row, level, index, point);
  R products[kCorners] = {};
  for (int n = 0; n < kCorners; ++n) {
    if (!sample.counts(n)) continue;
    const T* const values = cell_in<const T>(problem.value, row, sample.cell(n));
    for (int64_t c = 0; c < problem.channels(); ++c) {
      const R value = convert<R>(values[c * problem.value.strides[3]]);
      products[n] = multiply_add(value, convert<R>(incoming[c]), products[n]);
    }
  }
  sample.add_gradients(gradients, row, index, point, products);
}

}  // namespace roideploy::attention
