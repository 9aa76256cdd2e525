// Stands in for the CUDA executors in a build without nvcc.
#include "cuda/absent.h"

#include "ops/deform/executors.h"

namespace roideploy::cuda {

void deform_forward(const deform::Problem&, void*, const RoideployContext&) { absent(); }

void deform_backward(const deform::Problem&, const void*, const deform::Gradients&,
                     const RoideployContext&) {
  absent();
}

}  // namespace roideploy::cuda
