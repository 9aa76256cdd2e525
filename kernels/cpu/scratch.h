// Working memory that each thread keeps from call to call, since fresh pages cost more than
// pooling.
#pragma once

#include <cstddef>

namespace roideploy::cpu {

// At least `count` floats, aligned to 64 bytes, with any contents. The next call may move them.
float* thread_scratch(size_t count);

}  // namespace roideploy::cpu
