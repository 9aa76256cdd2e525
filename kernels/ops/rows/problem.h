// One call of LiveRows, as a plain value that either executor takes.
#pragma once

#include "core/numeric.h"

namespace roideploy::rows {

struct Problem {
  const float* rois;
  int64_t stride;  // from one row's image index to the next
  int count;
  int32_t* output;

  // A NaN is no padding, so that the pooling after it still meets the bad row.
  ROIDEPLOY_HD bool is_live(int64_t row) const { return !(rois[row * stride] < 0); }
};

}  // namespace roideploy::rows
