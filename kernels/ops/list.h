// The operator list. Every host's adapter loops over it, through roideploy_describe.
#pragma once

#include "ops/crop_and_resize.h"
#include "ops/deform_ps_roi_pool.h"
#include "ops/multi_scale_roi_align.h"
#include "ops/padded_nms.h"
#include "ops/ps_roi_align.h"
#include "ops/ps_roi_pool.h"
#include "ops/roi_align.h"
#include "ops/roi_align_rotated.h"
#include "ops/roi_pool.h"

namespace roideploy {

using Poolings = List<RoIAlign, MultiScaleRoIAlign, RoIAlignRotated, RoIPool, PSRoIAlign, PSRoIPool,
                      DeformPSRoIPool, CropAndResize>;

// These are Operators in their own right, with their own executors.
using Others = List<PaddedNMS>;

}  // namespace roideploy
