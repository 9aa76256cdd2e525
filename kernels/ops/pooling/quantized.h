// QuantizedMultiScaleRoIAlign: MultiScaleRoIAlign from and to eight bits, with the channels last.
// That is how a CPU's integer convolutions hold their maps, so it has no executor for CUDA.
#pragma once

#include "ops/pooling/executors.h"
#include "ops/pooling/operator.h"

namespace roideploy {

class QuantizedMultiScaleRoIAlign : public PoolingOperator<MultiScaleRoIAlign> {
 public:
  static constexpr const char* kName = "QuantizedMultiScaleRoIAlign";
  static constexpr RoideployInput kInputs[] = {
      {"rois", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE},
      {"levels", ROIDEPLOY_ROLE_QUANTIZED, ROIDEPLOY_VARIADIC}};
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_QUANTIZED;

  void attributes(Attributes& attributes) override;
  RoideployShape output_shape() const override;
  void check(Inputs inputs) const override;
  const char* variant_name(int) const override { return nullptr; }
  void forward(Inputs inputs, const Tensor& output, const Context& context, int) const override;

 private:
  Quantization quantization_{};
  int scale_count_ = 0, zero_point_count_ = 0;
};

}  // namespace roideploy
