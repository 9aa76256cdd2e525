// The executors of LiveRows, which cpu/ and cuda/ define.
#pragma once

#include <roideploy/roideploy.h>

#include "ops/rows/problem.h"

namespace roideploy::cpu {
void list_live_rows(const rows::Problem& problem, const RoideployContext& context);
}

namespace roideploy::cuda {
void list_live_rows(const rows::Problem& problem, const RoideployContext& context);
}
