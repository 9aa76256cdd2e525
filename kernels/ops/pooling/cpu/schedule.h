// Sorts a job's boxes into sweeps, plans them in waves of bounded memory, and runs each wave.
#pragma once

#include "ops/pooling/cpu/plan.h"

namespace roideploy::cpu {

// The results do not depend on the threads: a bin is summed by one thread in one order, and in a
// backward pass so is each channel of the gradient.
void run(const Job& job, const RoideployContext& context);

// Refuses the first box that is neither right nor padding.
void expect_good_rows(const Problem& problem);

}  // namespace roideploy::cpu
