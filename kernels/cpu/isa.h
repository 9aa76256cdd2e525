// Chooses the SIMD executors for this CPU, once. ROIDEPLOY_CPU_ISA in the environment overrides it.
#pragma once

#include "cpu/unit.h"

namespace roideploy::cpu {

struct Isa {
  const char* name;
  Executor forward, backward;
};

const Isa& isa();

// Best first, separated by spaces.
const char* usable_isa_names();

}  // namespace roideploy::cpu
