// The CUDA executor of non-maximum suppression.
#include "ops/nms/cuda/stages.h"
#include "ops/nms/executors.h"

namespace roideploy::cuda {

template <class Box>
void suppress(const nms::Problem<Box>& problem, const RoideployContext& context) {
  if (nms::Layout::serves(problem.images, problem.count)) {
    const nms::Layout layout(problem.count, problem.max_output, sizeof(Box));
    if (context.workspace_bytes / size_t(problem.images) >= size_t(layout.image_bytes)) {
      nms::sort_into_buckets(problem, layout, context.stream);
      nms::settle_buckets(problem, layout, context.stream);
      nms::merge_buckets(problem, layout, context.stream);
      return;
    }
  }
  nms::suppress_in_one_block(problem, context.stream);
}

template void suppress(const nms::Problem<nms::UprightBox>&, const RoideployContext&);
template void suppress(const nms::Problem<nms::RotatedBox>&, const RoideployContext&);

}  // namespace roideploy::cuda
