// The boxes of PaddedNMS. The executors are templates over a type with these members.
#pragma once

#include "core/numeric.h"

namespace roideploy::nms {

struct UprightBox {
  static constexpr int kColumns = 4;

  float x1, y1, x2, y2;

  ROIDEPLOY_HD static UprightBox from_row(const float* row, bool /*clockwise*/) {
    return {row[0], row[1], row[2], row[3]};
  }

  // The operations are torchvision's, in its order, so that both round alike.
  ROIDEPLOY_HD bool overlaps(const UprightBox& other, float threshold) const {
    const float width = lesser(x2, other.x2) - greater(x1, other.x1);
    const float height = lesser(y2, other.y2) - greater(y1, other.y1);
    const float common = width * height;
    return (width > 0) & (height > 0) & (common / (area() + other.area() - common) > threshold);
  }

  ROIDEPLOY_HD float iou(const UprightBox& other) const {
    const float width = lesser(x2, other.x2) - greater(x1, other.x1);
    const float height = lesser(y2, other.y2) - greater(y1, other.y1);
    const float common = width * height, share = common / (area() + other.area() - common);
    return width > 0 && height > 0 && share > 0 ? share : 0;
  }

  // Quick, and true of every box that `overlaps`: a union is no smaller than this box.
  ROIDEPLOY_HD bool may_overlap(const UprightBox& other, float threshold) const {
    const float width = fminf(x2, other.x2) - fmaxf(x1, other.x1);
    const float height = fminf(y2, other.y2) - fmaxf(y1, other.y1);
    return fmaxf(width, 0) * height >= greater(0.99f * threshold * area(), FLT_TRUE_MIN);
  }

  ROIDEPLOY_HD float area() const { return (x2 - x1) * (y2 - y1); }
};

}  // namespace roideploy::nms
