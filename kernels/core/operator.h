// What the C API needs of an operator.
#pragma once

#include "core/attributes.h"
#include "core/error.h"
#include "core/tensor.h"

namespace roideploy {

using Context = RoideployContext;

constexpr RoideployAxis constant_axis(int64_t value) { return {-1, 0, 0, value}; }
constexpr RoideployAxis input_axis(int input, int axis, int64_t divisor = 1) {
  return {input, axis, 1, divisor};
}
constexpr RoideployAxis merged_axes(int input, int axis, int count) {
  return {input, axis, count, 1};
}

// The C API checks the number and types of the inputs before `check`, and calls the rest only with
// inputs that passed it and with an output that is dense and not empty.
class Operator {
 public:
  // See RoideployDescription.
  static constexpr bool kMayBeCut = false, kTakesMaps = true, kHasCoordinateGradients = false;

  virtual ~Operator() = default;
  virtual void attributes(Attributes& attributes) = 0;
  virtual RoideployShape output_shape() const = 0;
  virtual void check(Inputs inputs) const = 0;
  virtual size_t workspace(Inputs) const { return 0; }
  virtual size_t preferred_workspace(Inputs inputs) const { return workspace(inputs); }
  virtual const char* variant_name(int /*variant*/) const { return nullptr; }
  virtual void forward(Inputs inputs, const Tensor& output, const Context& context,
                       int variant) const = 0;
  // An operator that does not override this has no backward pass, and its description says so.
  virtual void backward(Inputs, const Tensor& /*output_gradient*/, Inputs /*gradients*/,
                        const Context&) const {
    refuse("has no backward pass");
  }
};

}  // namespace roideploy
