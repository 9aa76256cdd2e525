// The scalar executor, which takes any problem and reads the features in place.
#pragma once

#include "ops/deform/problem.h"

namespace roideploy::deform {

void direct_forward(const Problem& problem, void* columns, const RoideployContext& context);
void direct_backward(const Problem& problem, const void* incoming, const Gradients& gradients,
                     const RoideployContext& context);

}  // namespace roideploy::deform
