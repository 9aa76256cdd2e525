// Stands in for the CUDA executors in a build without nvcc.
#include "cuda/absent.h"

#include "ops/nms/executors.h"

namespace roideploy::cuda {

template <class Box>
void suppress(const nms::Problem<Box>&, const RoideployContext&) {
  absent();
}

void soften(const nms::SoftProblem&, const RoideployContext&) { absent(); }

template void suppress(const nms::Problem<nms::UprightBox>&, const RoideployContext&);
template void suppress(const nms::Problem<nms::RotatedBox>&, const RoideployContext&);

}  // namespace roideploy::cuda
