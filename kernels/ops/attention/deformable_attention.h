// MultiScaleDeformableAttention: each head of each query sums weighted samples of several levels.
#pragma once

#include "core/operator.h"
#include "ops/attention/executors.h"

namespace roideploy {

class MultiScaleDeformableAttention : public Operator {
 public:
  static constexpr const char* kName = "MultiScaleDeformableAttention";
  static constexpr RoideployInput kInputs[] = {
      {"value", ROIDEPLOY_ROLE_FEATURES, ROIDEPLOY_ONE},
      {"spatial_shapes", ROIDEPLOY_ROLE_INDICES, ROIDEPLOY_ONE},
      {"sampling_locations", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE},
      {"attention_weights", ROIDEPLOY_ROLE_VALUES, ROIDEPLOY_ONE}};
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_VALUES;
  static constexpr bool kTakesMaps = false, kHasCoordinateGradients = true;

  void attributes(Attributes&) override {}

  RoideployShape output_shape() const override {
    return {3, {input_axis(kValue, 0), input_axis(kLocations, 1), merged_axes(kValue, 2, 2)}};
  }

  void check(Inputs inputs) const override {
    const Tensor &value = inputs[kValue], &shapes = inputs[kShapes];
    const Tensor &locations = inputs[kLocations], &weights = inputs[kWeights];
    expect_rank(value, "value", 4, "[B,S,heads,D]");
    expect_rank(shapes, "spatial_shapes", 2, "[L,2]");
    if (differ(length(shapes, 1), 2)) refuse_shape(shapes, "spatial_shapes", "[L,2]");
    expect_rank(locations, "sampling_locations", 6, "[B,Q,heads,L,P,2]");
    if (differ(length(locations, 0), length(value, 0)) ||
        differ(length(locations, 2), length(value, 2)) ||
        differ(length(locations, 3), length(shapes, 0)) || differ(length(locations, 5), 2)) {
      refuse_shape(locations, "sampling_locations",
                   join("[B,Q,heads,L,P,2], beside a value of ", shape_text(value),
                        " and spatial_shapes of ", shape_text(shapes)));
    }
    expect_rank(weights, "attention_weights", 5, "[B,Q,heads,L,P]");
    for (int axis = 0; axis < 5; ++axis) {
      if (!differ(length(weights, axis), length(locations, axis))) continue;
      refuse_shape(weights, "attention_weights",
                   "[B,Q,heads,L,P], beside sampling_locations of " + shape_text(locations));
    }
  }

  void forward(Inputs inputs, const Tensor& output, const Context& context, int) const override {
    const bool on_cuda = context.device == ROIDEPLOY_CUDA;
    (on_cuda ? cuda::attention_forward : cpu::attention_forward)(bind(inputs), output.data,
                                                                 context);
  }

  void backward(Inputs inputs, const Tensor& output_gradient, Inputs gradients,
                const Context& context) const override {
    const bool on_cuda = context.device == ROIDEPLOY_CUDA;
    const attention::Gradients wanted{gradients[kValue], gradients[kLocations],
                                      gradients[kWeights]};
    (on_cuda ? cuda::attention_backward : cpu::attention_backward)(
        bind(inputs), output_gradient.data, wanted, context);
  }

 private:
  enum { kValue, kShapes, kLocations, kWeights };

  static attention::Problem bind(Inputs inputs) {
    return {inputs[kValue], inputs[kShapes], inputs[kLocations], inputs[kWeights]};
  }
};

}  // namespace roideploy
