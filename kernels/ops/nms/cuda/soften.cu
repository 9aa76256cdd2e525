// Soft NMS. A block takes an image. For each box that it keeps, it goes once through those left.
#include "cuda/launch.h"
#include "ops/nms/executors.h"

namespace roideploy::cuda {
namespace {

using namespace nms;

// The greatest of all threads' keys.
__device__ Key best_of_block(Key key) {
  __shared__ Key of_warp[kThreads / kWarp];
  for (unsigned distance = kWarp / 2; distance > 0; distance /= 2) {
    const uint32_t high = __shfl_xor_sync(kWholeWarp, uint32_t(key >> 32), distance);
    const uint32_t low = __shfl_xor_sync(kWholeWarp, uint32_t(key), distance);
    key = greater(key, Key(high) << 32 | low);
  }
  __syncthreads();  // the last call has read them
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = key;
  __syncthreads();
  for (const Key other : of_warp) key = greater(key, other);
  return key;
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    soften_images(const __grid_constant__ SoftProblem problem) {
  __shared__ int live;
  const Problem<UprightBox>& candidates = problem.candidates;
  const int thread = threadIdx.x;
  for (int64_t job = blockIdx.x; job < candidates.images; job += gridDim.x) {
    const int image = int(job);
    Key* const keys = problem.keys(image);
    float* const scores = problem.scores(image);
    if (thread == 0) live = 0;
    __syncthreads();
    Key own = 0;  // the best that this thread has seen
    for (int64_t index = thread; index < candidates.count; index += kThreads) {
      scores[index] = -INFINITY;
      if (candidates.is_padding(image, index) || candidates.is_bad(image, index)) continue;
      const Key key = make_key(candidates.score(image, index), int(index));
      keys[atomicAdd(&live, 1)] = key;
      own = greater(own, key);
    }
    for (int count = 1;; ++count) {
      const Key best = best_of_block(own);
      if (best == 0) break;
      if (thread == 0) scores[index_of(best)] = score_of(best);
      if (count == candidates.max_output) break;
      const Candidate<UprightBox> kept = candidates.candidate(image, index_of(best));
      own = 0;
      for (int64_t place = thread; place < live; place += kThreads) {
        Key& key = keys[place];
        if (key != 0) key = key == best ? 0 : problem.decayed(image, key, kept, live);
        own = greater(own, key);
      }
    }
  }
}

}  // namespace

void soften(const SoftProblem& problem, const RoideployContext& context) {
  launch(soften_images, problem.candidates.images, context.stream, problem);
}

}  // namespace roideploy::cuda
