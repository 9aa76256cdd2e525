// Stands in for the CUDA executors in a build without nvcc.
#include "cuda/absent.h"

#include "ops/attention/executors.h"

namespace roideploy::cuda {

void attention_forward(const attention::Problem&, void*, const RoideployContext&) { absent(); }

void attention_backward(const attention::Problem&, const void*, const attention::Gradients&,
                        const RoideployContext&) {
  absent();
}

}  // namespace roideploy::cuda
