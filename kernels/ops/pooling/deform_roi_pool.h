// DeformRoIPool: aligned RoIAlign in which learnt offsets move each bin, as in mmcv.
#pragma once

#include "core/error.h"
#include "ops/pooling/roi_align.h"

namespace roideploy {

struct DeformRoIPool : ScaledPooling {
  static constexpr const char* kName = "DeformRoIPool";
  static constexpr RoideployInput kInputs[] = {{"features", ROIDEPLOY_ROLE_FEATURES, ROIDEPLOY_ONE},
                                               {"rois", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE},
                                               {"offsets", ROIDEPLOY_ROLE_VALUES, ROIDEPLOY_ONE}};

  AlignGrid grid;
  double gamma = 0.1;

  void attributes(Attributes& attributes) {
    ScaledPooling::attributes(attributes);
    grid.attributes(attributes);
    attributes.number("gamma", gamma, kFinite);
  }

  Method method() const { return {Reduce::kSum, false, {1, 1}, 0, gamma, true}; }

  void check(Inputs inputs) const {
    const Tensor& offsets = inputs[2];
    const std::string form = join("[K,2,", output.height, ",", output.width, "]");
    expect_rank(offsets, "offsets", 4, form);
    if (differ(length(offsets, 1), 2) || differ(length(offsets, 2), output.height) ||
        differ(length(offsets, 3), output.width)) {
      refuse_shape(offsets, "offsets", form);
    }
  }

  template <class R>
  ROIDEPLOY_HD Region<R> region(const R* box, const Size* maps) const {
    return grid.region(box, R(spatial_scale), true, output, maps[0]);
  }

  template <class R>
  ROIDEPLOY_HD Line<R> line(Span<R> span, int bin, R shift) const {
    span.start += shift;
    return AlignGrid::line(span, bin);
  }
};

}  // namespace roideploy
