// The forward kernels of DeformIm2Col.
#include "cuda/pack.h"
#include "ops/deform/cuda/jobs.h"
#include "ops/deform/executors.h"

namespace roideploy::cuda {
namespace {

using deform::Jobs;
using deform::kCorners;
using deform::Position;
using deform::Problem;
using deform::Run;
using deform::Sample;

// Takes any layout.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sample_elements(const __grid_constant__ Problem problem, const Jobs jobs, T* const columns) {
  jobs.for_each(problem, [&](Position at, int tap, Run run) {
    deform::sample_run(problem, at, tap, run, columns);
  });
}

// For channels-last columns. A warp reads along the lines of a channel, and each thread writes
// whole sectors of its own.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sample_into_packs(const __grid_constant__ Problem problem, const Jobs jobs, T* const columns) {
  jobs.for_each(problem, [&](Position at, int tap, Run run) {
    const Sample<T> sample(problem, at, run.group, tap);
    auto* target = reinterpret_cast<Pack<T>*>(columns + problem.column_at(at, tap, run.first));
    for (int first = run.first; first < run.first + run.count; first += Pack<T>::kChannels) {
      Pack<T> pack;
#pragma unroll
      for (int c = 0; c < Pack<T>::kChannels; ++c)
        pack.values[c] = convert<T>(sample.value(problem.features, at.image, first + c));
      *target++ = pack;
    }
  });
}

// For channels-last columns and features. Neighbouring threads take neighbouring packs of both.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sample_packs(const __grid_constant__ Problem problem, const int64_t count, T* const columns) {
  using R = Real<T>;
  constexpr int kChannels = Pack<T>::kChannels;
  const int packs = problem.channels / kChannels;
  for (int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x; item < count;
       item += int64_t(gridDim.x) * kThreads) {
    const int64_t index = item / packs;
    const int channel = problem.first_channel + int(item % packs) * kChannels;
    const Position at = problem.position(index / problem.taps());
    const Sample<T> sample(problem, at, channel / problem.group_channels,
                           int(index % problem.taps()));
    const T* const cells = deform::element<T>(problem.features, at.image, channel);
    R sums[kChannels] = {};
#pragma unroll
    for (int n = 0; n < kCorners; ++n) {
      Pack<T> corner{};
      if (sample.counts(n))
        corner = *reinterpret_cast<const Pack<T>*>(cells + sample.distance(problem.features, n));
#pragma unroll
      for (int c = 0; c < kChannels; ++c)
        sums[c] = multiply_add(sample.weight(n), convert<R>(corner.values[c]), sums[c]);
    }
    Pack<T> pack;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) pack.values[c] = convert<T>(sums[c]);
    reinterpret_cast<Pack<T>*>(columns)[item] = pack;
  }
}

template <class T>
void launch_forward(const Problem& problem, T* columns, void* stream) {
  const bool writes_packs =
      problem.channels_last &&
      are_whole_packs<T>(columns, problem.first_channel, problem.channels, problem.group_channels);
  const int64_t* const strides = problem.features.strides;
  if (writes_packs && strides[1] == 1 &&
      are_whole_packs<T>(problem.features.data, strides[0], strides[2], strides[3])) {
    const int64_t count =
        problem.images * problem.positions() * problem.position_step() / Pack<T>::kChannels;
    launch(sample_packs<T>, divide_up<int64_t>(count, kThreads), stream, problem, count, columns);
    return;
  }
  const Jobs jobs(problem, deform::kRunChannels);
  launch(writes_packs ? sample_into_packs<T> : sample_elements<T>, jobs.count, stream, problem,
         jobs, columns);
}

}  // namespace

void deform_forward(const Problem& problem, void* columns, const RoideployContext& context) {
  with_type(problem.features.type, [&](auto tag) {
    launch_forward(problem, static_cast<decltype(tag)*>(columns), context.stream);
  });
}

}  // namespace roideploy::cuda
