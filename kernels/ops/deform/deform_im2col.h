// DeformIm2Col: the samples of a deformable convolution, which the host multiplies by the weights.
#pragma once

#include "core/operator.h"
#include "ops/deform/problem.h"

namespace roideploy {

class DeformIm2Col : public Operator {
 public:
  static constexpr const char* kName = "DeformIm2Col";
  static constexpr RoideployInput kInputs[] = {{"features", ROIDEPLOY_ROLE_FEATURES, ROIDEPLOY_ONE},
                                               {"offsets", ROIDEPLOY_ROLE_VALUES, ROIDEPLOY_ONE},
                                               {"mask", ROIDEPLOY_ROLE_VALUES, ROIDEPLOY_OPTIONAL}};
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_VALUES;

  void attributes(Attributes& attributes) override;
  RoideployShape output_shape() const override;
  void check(Inputs inputs) const override;
  void forward(Inputs inputs, const Tensor& output, const Context& context, int) const override;
  void backward(Inputs inputs, const Tensor& output_gradient, Inputs gradients,
                const Context& context) const override;

 private:
  void check_features(const Tensor& features) const;
  void check_offsets(const Tensor& offsets, const Tensor& features) const;
  deform::Problem bind(Inputs inputs) const;

  deform::Problem unbound_;  // with only the attributes
};

}  // namespace roideploy
