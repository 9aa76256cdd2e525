// The executors of MultiScaleDeformableAttention, which cpu/ and cuda/ define.
#pragma once

#include "ops/attention/problem.h"

namespace roideploy::cpu {
void attention_forward(const attention::Problem& problem, void* output,
                       const RoideployContext& context);
void attention_backward(const attention::Problem& problem, const void* incoming,
                        const attention::Gradients& gradients, const RoideployContext& context);
}  // namespace roideploy::cpu

namespace roideploy::cuda {
void attention_forward(const attention::Problem& problem, void* output,
                       const RoideployContext& context);
void attention_backward(const attention::Problem& problem, const void* incoming,
                        const attention::Gradients& gradients, const RoideployContext& context);
}  // namespace roideploy::cuda
