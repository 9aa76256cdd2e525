// The executors of the pooling operators, which cpu/ and cuda/ define.
#pragma once

#include "ops/pooling/problem.h"

namespace roideploy {

// The byte b of a level stands for (b - zero_point) * scale, and so does one of the output.
struct Quantization {
  double scales[kMaxLevels], zero_points[kMaxLevels];
  double output_scale;
  int output_zero_point;
};

}  // namespace roideploy

namespace roideploy::cpu {

void pool_forward(const Problem& problem, void* output, const RoideployContext& context);
void pool_quantized(const Problem& problem, const Quantization& quantization, uint8_t* output,
                    const RoideployContext& context);
void pool_backward(const Problem& problem, const void* output_gradient, const Gradients& gradients,
                   const RoideployContext& context);

}  // namespace roideploy::cpu

namespace roideploy::cuda {

void pool_forward(const Problem& problem, void* output, const RoideployContext& context,
                  int variant);
void pool_backward(const Problem& problem, const void* output_gradient, const Gradients& gradients,
                   const RoideployContext& context);

}  // namespace roideploy::cuda
