// The executors of DeformIm2Col, which cpu/ and cuda/ define.
#pragma once

#include "ops/deform/problem.h"

namespace roideploy::cpu {
void deform_forward(const deform::Problem& problem, void* columns, const RoideployContext& context);
void deform_backward(const deform::Problem& problem, const void* incoming,
                     const deform::Gradients& gradients, const RoideployContext& context);
}  // namespace roideploy::cpu

namespace roideploy::cuda {
void deform_forward(const deform::Problem& problem, void* columns, const RoideployContext& context);
void deform_backward(const deform::Problem& problem, const void* incoming,
                     const deform::Gradients& gradients, const RoideployContext& context);
}  // namespace roideploy::cuda
