// NMS in the least workspace. A block takes an image: it gathers the candidates, sorts them,
// and then settles them a batch at a time until the output is full.
#include "ops/nms/cuda/bitonic.h"
#include "ops/nms/cuda/stages.h"

namespace roideploy::nms {
namespace {

constexpr int kTurn = 32;

template <class Box>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    suppress_images(const __grid_constant__ Problem<Box> problem) {
  __shared__ int live, kept_count;
  __shared__ Candidate<Box> batch[kTurn];
  // For each of the batch: a bit for each earlier one of it that would suppress it, or kOut.
  __shared__ unsigned suppressors[kTurn];
  constexpr unsigned kOut = 1u << (kTurn - 1);  // the last one is earlier than none

  const int thread = threadIdx.x;
  for (int64_t job = blockIdx.x; job < problem.images; job += gridDim.x) {
    const int image = int(job);
    Key* const keys = problem.keys(image);
    Candidate<Box>* const kept = problem.kept(image);
    int32_t* const output = problem.output + job * problem.max_output;
    __syncthreads();  // the last image is done with the counts
    if (thread == 0) live = kept_count = 0;
    __syncthreads();
    for (int64_t index = thread; index < problem.count; index += kThreads) {
      if (problem.is_padding(image, index) || problem.is_bad(image, index)) continue;
      keys[atomicAdd(&live, 1)] = make_key(problem.score(image, index), int(index));
    }
    __syncthreads();
    const int64_t padded = power_of_two_from(live);
    for (int64_t index = int64_t(live) + thread; index < padded; index += kThreads) keys[index] = 0;
    bitonic_sort(keys, padded);

    for (int64_t first = 0; first < live && kept_count < problem.max_output; first += kTurn) {
      const int size = int(lesser<int64_t>(kTurn, live - first)), before = kept_count;
      if (thread < size) {
        batch[thread] = problem.candidate(image, index_of(keys[first + thread]));
        suppressors[thread] = 0;
      }
      __syncthreads();
      const int own = thread % kTurn;
      unsigned bits = 0;
      for (int other = thread / kTurn; own < size && other < before + own && bits < kOut;
           other += kThreads / kTurn) {
        const Candidate<Box>& suppressor = other < before ? kept[other] : batch[other - before];
        if (suppressor.suppresses(batch[own], problem.threshold))
          bits |= other < before ? kOut : 1u << (other - before);
      }
      if (bits) atomicOr(&suppressors[own], bits);
      __syncthreads();
      unsigned winners = kOut;
      for (int n = 0; thread == 0 && n < size && kept_count < problem.max_output; ++n) {
        if (suppressors[n] & winners) continue;
        winners |= 1u << n;
        kept[kept_count] = batch[n];
        output[kept_count++] = index_of(keys[first + n]);
      }
      __syncthreads();
    }
    for (int index = kept_count + thread; index < problem.max_output; index += kThreads)
      output[index] = -1;
  }
}

}  // namespace

template <class Box>
void suppress_in_one_block(const Problem<Box>& problem, void* stream) {
  launch(suppress_images<Box>, problem.images, stream, problem);
}

template void suppress_in_one_block(const Problem<UprightBox>&, void*);
template void suppress_in_one_block(const Problem<RotatedBox>&, void*);

}  // namespace roideploy::nms
