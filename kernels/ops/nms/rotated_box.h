// The boxes of PaddedNMSRotated, and the area that two of them share.
//
// One box is placed in the frame of the other, where clamping each point of its outline to the
// other's sides gives a closed curve around their intersection. The area inside that curve is a sum
// over four edges, and is continuous in their ends. So there are no crossings to find or sort, and
// edges that coincide are no special case. Only differences of centres enter, so the distance from
// the origin does not matter. No library function rounds here: every device gets the same bits.
#pragma once

#include "core/numeric.h"

namespace roideploy::nms {

struct Point {
  float x, y;
};

// An angle, less the whole quarter turns that bring it within an eighth of a turn of 0.
struct Tilt {
  float cos, sin;
  bool swaps_sides;  // those quarter turns were odd in number

  ROIDEPLOY_HD static Tilt of(float angle) {
    constexpr double kQuarterTurn = 1.57079632679489661923;
    const double turns = double(angle) * (1 / kQuarterTurn), whole = std::rint(turns);
    // The float32 that is nearest to a right angle stands for it.
    const double rest = float(whole * kQuarterTurn) == angle ? 0 : (turns - whole) * kQuarterTurn;
    const double square = rest * rest;
    double cosine = 1, sine = 1;  // Taylor's series, from the last term that float32 can tell
    for (int n = 10; n > 0; n -= 2) {
      cosine = 1 - cosine * square * (1.0 / (n * (n - 1)));
      sine = 1 - sine * square * (1.0 / (n * (n + 1)));
    }
    return {float(cosine), float(sine * rest), 2 * std::rint(whole / 2) != whole};
  }
};

// The mean of clamp(x, -limit, limit) for x from `low` to `high`.
ROIDEPLOY_HD float clamped_mean(float low, float high, float limit) {
  const float first = clamp(low, -limit, limit), last = clamp(high, -limit, limit);
  if (first == last) return first;
  const float inside = (first + last) / 2 * (last - first);
  return (first * (first - low) + inside + last * (high - last)) / (high - low);
}

// The integral of x dy along an edge whose points are clamped to within `limits` of the origin.
ROIDEPLOY_HD float clamped_edge_area(Point from, Point to, Point limits) {
  const float first_y = clamp(from.y, -limits.y, limits.y);
  const float last_y = clamp(to.y, -limits.y, limits.y);
  if (first_y == last_y) return 0;
  const float run = to.x - from.x, rise = to.y - from.y;
  const float first_x = from.x + (first_y - from.y) / rise * run;
  const float last_x = to.x + (last_y - to.y) / rise * run;
  return (last_y - first_y) *
         clamped_mean(lesser(first_x, last_x), greater(first_x, last_x), limits.x);
}

struct RotatedBox {
  static constexpr int kColumns = 5;

  // `may_overlap` reads only these two of the other box, which a device loads at once.
  Point centre;
  Point reach;  // half the sides of the upright box around it

  Point half;  // of its own sides
  Point axis;  // the direction of the first of them

  // From cx, cy, w, h and an angle. Clockwise is from the x axis towards the y axis.
  ROIDEPLOY_HD static RotatedBox from_row(const float* row, bool clockwise) {
    const Tilt tilt = Tilt::of(clockwise ? row[4] : -row[4]);
    const float width = greater(row[2], 0.0f), height = greater(row[3], 0.0f);
    const Point half =
        tilt.swaps_sides ? Point{height / 2, width / 2} : Point{width / 2, height / 2};
    const Point axis{tilt.cos, tilt.sin};
    return {{row[0], row[1]}, reach_of(half, axis), half, axis};
  }

  ROIDEPLOY_HD bool overlaps(const RotatedBox& other, float threshold) const {
    if (!other.may_overlap(*this, threshold)) return false;
    // In the smaller box's frame no term exceeds its area, so not even a speck is rounded away.
    const bool is_smaller = area() <= other.area();
    const RotatedBox smaller = is_smaller ? *this : other, larger = is_smaller ? other : *this;
    const float common = smaller.intersection(larger);
    return common / (area() + other.area() - common) > threshold;
  }

  // Quick, and true if `other.overlaps` this: the upright boxes around them share no less area.
  ROIDEPLOY_HD bool may_overlap(const RotatedBox& other, float threshold) const {
    const float width = reach.x + other.reach.x - std::fabs(centre.x - other.centre.x);
    const float height = reach.y + other.reach.y - std::fabs(centre.y - other.centre.y);
    return greater(width, 0.0f) * height >= greater(0.99f * threshold * area(), FLT_TRUE_MIN);
  }

  ROIDEPLOY_HD float area() const { return 4 * half.x * half.y; }

 private:
  ROIDEPLOY_HD static Point reach_of(Point sides, Point direction) {
    const float cos = std::fabs(direction.x), sin = std::fabs(direction.y);
    return {sides.x * cos + sides.y * sin, sides.x * sin + sides.y * cos};
  }

  // A vector's components along this box's sides.
  ROIDEPLOY_HD Point in_frame(Point vector) const {
    return {vector.x * axis.x + vector.y * axis.y, vector.y * axis.x - vector.x * axis.y};
  }

  // Whether the other box lies wholly beyond one of this box's sides.
  ROIDEPLOY_HD bool excludes(const RotatedBox& other) const {
    const Point at = in_frame({other.centre.x - centre.x, other.centre.y - centre.y});
    const Point extent = reach_of(other.half, in_frame(other.axis));
    return std::fabs(at.x) >= half.x + extent.x || std::fabs(at.y) >= half.y + extent.y;
  }

  ROIDEPLOY_HD float intersection(const RotatedBox& other) const {
    if (excludes(other) || other.excludes(*this)) return 0;  // exactly, which the sum would not be
    const Point at = in_frame({other.centre.x - centre.x, other.centre.y - centre.y});
    const Point direction = in_frame(other.axis);
    const Point along{direction.x * other.half.x, direction.y * other.half.x};
    const Point across{-direction.y * other.half.y, direction.x * other.half.y};
    const Point diagonal{along.x + across.x, along.y + across.y};
    const Point antidiagonal{along.x - across.x, along.y - across.y};
    const Point a{at.x + antidiagonal.x, at.y + antidiagonal.y};
    const Point b{at.x + diagonal.x, at.y + diagonal.y};
    const Point c{at.x - antidiagonal.x, at.y - antidiagonal.y};
    const Point d{at.x - diagonal.x, at.y - diagonal.y};
    const float sum = (clamped_edge_area(a, b, half) + clamped_edge_area(c, d, half)) +
                      (clamped_edge_area(b, c, half) + clamped_edge_area(d, a, half));
    return clamp(sum, 0.0f, area());
  }
};

}  // namespace roideploy::nms
