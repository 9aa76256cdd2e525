// Stands in for the CUDA executors in a build without nvcc.
#include "core/error.h"
#include "cuda/pooling.h"
#include "nms/problem.h"

namespace roideploy::cuda {
namespace {

[[noreturn]] void absent() {
  refuse("this roideploy was built without CUDA; install it again where nvcc can be found");
}

}  // namespace

void suppress(const nms::Problem&, const RoideployContext&) { absent(); }
void pool_forward(const Problem&, void*, const RoideployContext&) { absent(); }
void pool_backward(const Problem&, const void*, const Gradients&, const RoideployContext&) {
  absent();
}

}  // namespace roideploy::cuda
