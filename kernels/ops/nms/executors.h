// The executors of non-maximum suppression, which cpu/ and cuda/ define for each type of box.
#pragma once

#include "ops/nms/problem.h"

namespace roideploy::cpu {
template <class Box>
void suppress(const nms::Problem<Box>& problem, const RoideployContext& context);
}

namespace roideploy::cuda {
template <class Box>
void suppress(const nms::Problem<Box>& problem, const RoideployContext& context);
}
