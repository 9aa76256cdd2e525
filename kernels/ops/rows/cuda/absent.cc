// Stands in for the CUDA executor in a build without nvcc.
#include "cuda/absent.h"

#include "ops/rows/executors.h"

namespace roideploy::cuda {

void list_live_rows(const rows::Problem&, const RoideployContext&) { absent(); }

}  // namespace roideploy::cuda
