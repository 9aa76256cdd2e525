// The base of the operators that pool each box on the level of a pyramid that its area selects.
#pragma once

#include <algorithm>

#include "core/error.h"
#include "ops/pooling/definition.h"

namespace roideploy {

struct PyramidPooling : Pooling {
  static constexpr RoideployInput kInputs[] = {
      {"rois", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE},
      {"levels", ROIDEPLOY_ROLE_FEATURES, ROIDEPLOY_VARIADIC}};

  double scales[kMaxLevels] = {};
  double areas[kMaxLevels - 1] = {};
  int scale_count = 0, area_count = 0;

  void attributes(Attributes& attributes) {
    Pooling::attributes(attributes);
    attributes.numbers("spatial_scales", scales, scale_count, kMaxLevels, kPositive, kRequired);
    attributes.numbers("level_areas", areas, area_count, kMaxLevels - 1, kNotNegative, kOptional);
    if (!attributes.reading()) return;
    if (scale_count == 0) refuse("attribute spatial_scales is empty, but needs a value a level");
    if (area_count != scale_count - 1) {
      refuse("attribute level_areas has ", area_count, " values, but ", scale_count,
             " spatial_scales need ", scale_count - 1);
    }
    if (!std::is_sorted(areas, areas + area_count)) {
      refuse("attribute level_areas falls, but must rise from the finest level to the coarsest");
    }
  }

  void check(Inputs inputs) const {
    if (inputs.count - 1 != scale_count) {
      refuse("got ", inputs.count - 1, " levels, but spatial_scales has ", scale_count, " values");
    }
  }

  // The region that on_level(level) gives, on the level of a box with this area.
  template <class R, class OnLevel>
  ROIDEPLOY_HD Region<R> region_by_area(R area, OnLevel on_level) const {
    int level = 0;
    while (level < area_count && R(areas[level]) <= area) ++level;
    Region<R> result = on_level(level);
    result.level = level;
    if (area < 0 && area_count > 0) result.state = State::kZeros;
    return result;
  }
};

}  // namespace roideploy
