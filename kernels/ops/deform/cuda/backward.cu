// The backward kernels of DeformIm2Col. They add to gradients of the type Real<T>.
#include "ops/deform/cuda/jobs.h"
#include "ops/deform/executors.h"

namespace roideploy::cuda {
namespace {

using deform::Gradients;
using deform::Jobs;
using deform::Position;
using deform::Problem;
using deform::Run;

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    spread_samples(const __grid_constant__ Problem problem,
                   const __grid_constant__ RoideployTensor gradient, const Jobs jobs,
                   const T* const incoming) {
  using R = Real<T>;
  jobs.for_each(problem, [&](Position at, int tap, Run run) {
    deform::spread_run(problem, at, tap, run, incoming, gradient,
                       [](R* cell, R value, int) { atomicAdd(cell, value); });
  });
}

// A warp owns a band of the gradient's rows, and a lane one channel of it. The lanes look for the
// samples that reach the band together, and take them in order. So each cell is summed in the same
// order on every run and device, whatever the bands' height.
template <class T>
__global__ void __launch_bounds__(kWarp, 8 * kResidentBlocks)
    spread_samples_in_order(const __grid_constant__ Problem problem,
                            const __grid_constant__ RoideployTensor gradient, const int band_rows,
                            const T* const incoming) {
  using R = Real<T>;
  const int bands = divide_up(problem.y.cells, band_rows), runs = problem.runs(kWarp);
  const int64_t positions = problem.positions();
  for (int64_t job = blockIdx.x; job < int64_t(problem.images) * runs * bands; job += gridDim.x) {
    const int top = int(job % bands) * band_rows;
    const Run run = problem.run(int(job / bands % runs), kWarp);
    const Run own{run.group, run.first + int(threadIdx.x), int(threadIdx.x) < run.count};
    const int64_t start = job / bands / runs * positions;
    const auto add_in_band = [&](R* cell, R value, int row) {
      if (row >= top && row < top + band_rows) *cell += value;
    };
    for (int tap = 0; tap < problem.taps(); ++tap) {
      for (int64_t first = 0; first < positions; first += kWarp) {
        bool reaches = first + threadIdx.x < positions;
        if (reaches) {
          const Position at = problem.position(start + first + threadIdx.x);
          const int row = deform::Sample<T>(problem, at, run.group, tap).y.cell;
          reaches = row + 1 >= top && row < top + band_rows;
        }
        for (unsigned left = __ballot_sync(kWholeWarp, reaches); left; left &= left - 1) {
          if (own.count == 0) continue;
          const Position at = problem.position(start + first + __ffs(left) - 1);
          deform::spread_run(problem, at, tap, own, incoming, gradient, add_in_band);
        }
      }
    }
  }
}

// A thread sums over all the channels of a sample, so this is always deterministic.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    differentiate_samples(const __grid_constant__ Problem problem,
                          const __grid_constant__ Gradients gradients, const Jobs jobs,
                          const T* const incoming) {
  jobs.for_each(problem, [&](Position at, int tap, Run run) {
    deform::differentiate_run(problem, at, tap, run, incoming, gradients);
  });
}

template <class T>
void launch_backward(const Problem& problem, const T* incoming, const Gradients& gradients,
                     const RoideployContext& context) {
  if (gradients.features.data && context.deterministic) {
    // Each band looks through all the samples, so there are only as many as fill the device.
    const int64_t maps = int64_t(problem.images) * problem.runs(kWarp);
    const int64_t bands = divide_up(2 * saturating_blocks(), maps);
    const int band_rows = int(divide_up<int64_t>(problem.y.cells, bands));
    launch<kWarp>(spread_samples_in_order<T>, maps * divide_up(problem.y.cells, band_rows),
                  context.stream, problem, gradients.features, band_rows, incoming);
  } else if (gradients.features.data) {
    const Jobs jobs(problem, deform::kRunChannels);
    launch(spread_samples<T>, jobs.count, context.stream, problem, gradients.features, jobs,
           incoming);
  }
  if (gradients.offsets.data || gradients.mask.data) {
    const Jobs jobs(problem, problem.channels);
    launch(differentiate_samples<T>, jobs.count, context.stream, problem, gradients, jobs,
           incoming);
  }
}

}  // namespace

void deform_backward(const Problem& problem, const void* incoming, const Gradients& gradients,
                     const RoideployContext& context) {
  with_type(problem.features.type, [&](auto tag) {
    launch_backward(problem, static_cast<const decltype(tag)*>(incoming), gradients, context);
  });
}

}  // namespace roideploy::cuda
