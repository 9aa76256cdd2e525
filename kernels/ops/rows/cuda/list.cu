// The CUDA executor of LiveRows. A detector has a few thousand rows, so one block walks them, a row
// for each thread at a time. A live row's place is the number of live ones before it.
#include "cuda/launch.h"
#include "ops/rows/executors.h"

namespace roideploy::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, kLightResidentBlocks)
    list_rows(const __grid_constant__ rows::Problem problem) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ int live_in_warp[kWarps];

  const int thread = threadIdx.x, warp = thread / kWarp, lane = thread % kWarp;
  int listed = 0;
  for (int64_t first = 0; first < problem.count; first += kThreads) {
    const int64_t row = first + thread;
    const bool live = row < problem.count && problem.is_live(row);
    const unsigned votes = __ballot_sync(kWholeWarp, live);
    if (lane == 0) live_in_warp[warp] = __popc(votes);
    __syncthreads();
    int place = listed + __popc(votes & ((1u << lane) - 1));
    for (int other = 0; other < kWarps; ++other) {
      if (other < warp) place += live_in_warp[other];
      listed += live_in_warp[other];
    }
    if (live) problem.output[place] = int32_t(row);
    __syncthreads();  // the counts are read before the next turn writes them
  }
  for (int64_t place = int64_t(listed) + thread; place < problem.count; place += kThreads)
    problem.output[place] = -1;
}

}  // namespace

void list_live_rows(const rows::Problem& problem, const RoideployContext& context) {
  launch_blocks(list_rows, 1, context.stream, problem);
}

}  // namespace roideploy::cuda
