// The pooling operators.
#pragma once

#include "ops/pooling/crop_and_resize.h"
#include "ops/pooling/deform_ps_roi_pool.h"
#include "ops/pooling/deform_roi_pool.h"
#include "ops/pooling/multi_scale_roi_align.h"
#include "ops/pooling/multi_scale_roi_align_rotated.h"
#include "ops/pooling/ps_roi_align.h"
#include "ops/pooling/ps_roi_pool.h"
#include "ops/pooling/roi_align.h"
#include "ops/pooling/roi_align_rotated.h"
#include "ops/pooling/roi_pool.h"
#include "ops/pooling/roi_pool_unrounded.h"

namespace roideploy {

using Poolings = List<RoIAlign, MultiScaleRoIAlign, RoIAlignRotated, RoIPool, PSRoIAlign, PSRoIPool,
                      DeformPSRoIPool, CropAndResize, MultiScaleRoIAlignRotated, RoIPoolUnrounded,
                      DeformRoIPool>;

}  // namespace roideploy
