// LiveRows: the indices of the rois that are not padding, in order, and then -1 for each that is.
#pragma once

#include "core/operator.h"
#include "ops/rows/executors.h"

namespace roideploy {

class LiveRows : public Operator {
 public:
  static constexpr const char* kName = "LiveRows";
  static constexpr RoideployInput kInputs[] = {{"rois", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE}};
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_INDICES;
  static constexpr bool kMayBeCut = true;

  void attributes(Attributes&) override {}

  RoideployShape output_shape() const override { return {1, {input_axis(0, 0)}}; }

  void check(Inputs inputs) const override {
    const std::string form = "[K,columns], with the image index first";
    expect_rank(inputs[0], "rois", 2, form);
    if (length(inputs[0], 1) == 0) refuse_shape(inputs[0], "rois", form);
  }

  void forward(Inputs inputs, const Tensor& output, const Context& context, int) const override {
    const rows::Problem problem{static_cast<const float*>(inputs[0].data), inputs[0].strides[0],
                                int(inputs[0].shape[0]), static_cast<int32_t*>(output.data)};
    (context.device == ROIDEPLOY_CUDA ? cuda::list_live_rows : cpu::list_live_rows)(problem,
                                                                                    context);
  }
};

}  // namespace roideploy
