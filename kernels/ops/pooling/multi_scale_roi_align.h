// MultiScaleRoIAlign: RoIAlign on the level of a feature pyramid that a box's area selects.
#pragma once

#include "ops/pooling/pyramid.h"
#include "ops/pooling/roi_align.h"

namespace roideploy {

struct MultiScaleRoIAlign : PyramidPooling {
  static constexpr const char* kName = "MultiScaleRoIAlign";

  AlignGrid grid;
  int aligned = 0;

  void attributes(Attributes& attributes) {
    PyramidPooling::attributes(attributes);
    grid.attributes(attributes);
    attributes.flag("aligned", aligned);
  }

  template <class R>
  ROIDEPLOY_HD Region<R> region(const R* box, const Size* maps) const {
    return region_by_area((box[2] - box[0]) * (box[3] - box[1]), [&](int level) {
      return grid.region(box, R(scales[level]), aligned, output, maps[level]);
    });
  }

  template <class R>
  ROIDEPLOY_HD Line<R> line(const Span<R>& span, int bin, R) const {
    return AlignGrid::line(span, bin);
  }
};

}  // namespace roideploy
