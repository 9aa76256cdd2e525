// The executors of non-maximum suppression, which cpu/ and cuda/ define for each type of box.
#pragma once

#include "ops/nms/soft_problem.h"

namespace roideploy::cpu {
template <class Box>
void suppress(const nms::Problem<Box>& problem, const RoideployContext& context);
void soften(const nms::SoftProblem& problem, const RoideployContext& context);
}  // namespace roideploy::cpu

namespace roideploy::cuda {
template <class Box>
void suppress(const nms::Problem<Box>& problem, const RoideployContext& context);
void soften(const nms::SoftProblem& problem, const RoideployContext& context);
}  // namespace roideploy::cuda
