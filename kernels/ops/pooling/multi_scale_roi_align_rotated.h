// MultiScaleRoIAlignRotated: RoIAlignRotated on the level of a pyramid that a box's area selects.
#pragma once

#include "ops/pooling/pyramid.h"
#include "ops/pooling/roi_align_rotated.h"

namespace roideploy {

struct MultiScaleRoIAlignRotated : PyramidPooling {
  static constexpr const char* kName = "MultiScaleRoIAlignRotated";
  static constexpr int kColumns = 6;

  RotatedGrid grid;

  void attributes(Attributes& attributes) {
    PyramidPooling::attributes(attributes);
    grid.attributes(attributes);
  }

  Method method() const { return {Reduce::kSum, true}; }

  template <class R>
  ROIDEPLOY_HD Region<R> region(const R* box, const Size* maps) const {
    return region_by_area(box[2] * box[3], [&](int level) {
      return grid.region(box, R(scales[level]), output, maps[level]);
    });
  }

  template <class R>
  ROIDEPLOY_HD Line<R> line(const Span<R>& span, int bin, R) const {
    return AlignGrid::line(span, bin);
  }
};

}  // namespace roideploy
