// Deals the samples to threads, so that neighbouring threads take neighbouring positions.
#pragma once

#include "cuda/launch.h"
#include "ops/deform/sample.h"

namespace roideploy::deform {

constexpr int kRunChannels = 16;  // that share the cost of placing a sample

// A job is one tap of one run of channels, at a block's worth of positions. The taps of a tile come
// one after another, since they read the same cells.
struct Jobs {
  int width, runs;
  int64_t count;

  Jobs(const Problem& problem, int run_width)
      : width(run_width),
        runs(problem.runs(run_width)),
        count(divide_up<int64_t>(problem.images * problem.positions(), cuda::kThreads) * runs *
              problem.taps()) {}

  // Calls fn(position, tap, run) for each sample of this thread.
  template <class Fn>
  __device__ __forceinline__ void for_each(const Problem& problem, Fn fn) const {
    for (int64_t job = blockIdx.x; job < count; job += gridDim.x) {
      const int64_t tile_run = job / problem.taps();
      const Run run = problem.run(int(tile_run % runs), width);
      const int64_t index = tile_run / runs * cuda::kThreads + threadIdx.x;
      if (run.count > 0 && index < problem.images * problem.positions())
        fn(problem.position(index), int(job % problem.taps()), run);
    }
  }
};

}  // namespace roideploy::deform
