// The kernels of MultiScaleDeformableAttention. No thread waits for another.
#include "cuda/launch.h"
#include "cuda/pack.h"
#include "ops/attention/executors.h"
#include "ops/attention/sample.h"

namespace roideploy::cuda {
namespace {

using namespace attention;

template <class Fn>
__device__ __forceinline__ void for_each_item(int64_t count, const Fn& fn) {
  for (int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x; item < count;
       item += int64_t(gridDim.x) * kThreads) {
    fn(item);
  }
}

// Its kernel takes the count last.
template <class Kernel, class... Arguments>
void launch_items(Kernel kernel, int64_t count, void* stream, const Arguments&... arguments) {
  if (count) launch(kernel, divide_up<int64_t>(count, kThreads), stream, arguments..., count);
}

// Takes any layout.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attend_elements(const __grid_constant__ Problem problem, T* const output, const int64_t count) {
  for_each_item(count, [&](int64_t item) {
    const Row row = problem.row(item / problem.channels());
    output[item] = attend<T>(problem, row, item % problem.channels());
  });
}

// Neighbouring threads take neighbouring packs of a head, and so read each cell together.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attend_packs(const __grid_constant__ Problem problem, T* const output, const int64_t count) {
  using R = Real<T>;
  constexpr int kChannels = Pack<T>::kChannels;
  const int64_t packs = problem.channels() / kChannels;
  for_each_item(count, [&](int64_t item) {
    const Row row = problem.row(item / packs);
    const T* const first = cell_in<const T>(problem.value, row, 0) + item % packs * kChannels;
    R sums[kChannels] = {};
    for_each_corner<T>(problem, row, [&](int64_t cell, R weight) {
      const auto pack = *reinterpret_cast<const Pack<T>*>(first + cell * problem.value.strides[1]);
#pragma unroll
      for (int c = 0; c < kChannels; ++c)
        sums[c] = multiply_add(weight, convert<R>(pack.values[c]), sums[c]);
    });
    Pack<T> pack;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) pack.values[c] = convert<T>(sums[c]);
    reinterpret_cast<Pack<T>*>(output)[item] = pack;
  });
}

// A thread spreads one element of the incoming gradient.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    spread_elements(const __grid_constant__ Problem problem,
                    const __grid_constant__ RoideployTensor gradient, const T* const incoming,
                    const int64_t count) {
  using R = Real<T>;
  for_each_item(count, [&](int64_t item) {
    const Row row = problem.row(item / problem.channels());
    const int64_t offset = item % problem.channels() * gradient.strides[3];
    const R slope = convert<R>(incoming[item]);
    for_each_corner<T>(problem, row, [&](int64_t cell, R weight) {
      atomicAdd(cell_in<R>(gradient, row, cell) + offset, weight * slope);
    });
  });
}

// A thread owns one channel of one head on one level, and goes through the queries in order.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    spread_elements_in_order(const __grid_constant__ Problem problem,
                             const __grid_constant__ RoideployTensor gradient,
                             const T* const incoming, const int64_t count) {
  using R = Real<T>;
  for_each_item(count, [&](int64_t item) {
    const int64_t channel = item % problem.channels(), map = item / problem.channels();
    const int64_t index = map % problem.levels(), head = map / problem.levels();
    const Level level = problem.level(index);
    Row row{head / problem.heads(), 0, head % problem.heads()};
    for (; row.query < problem.queries(); ++row.query) {
      const R slope = convert<R>(incoming[problem.index_of(row) * problem.channels() + channel]);
      for_each_corner<T>(problem, row, level, index, [&](int64_t cell, R weight) {
        cell_in<R>(gradient, row, cell)[channel * gradient.strides[3]] += weight * slope;
      });
    }
  });
}

// A thread sums over all the channels of a point, so this is always deterministic.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    differentiate_points(const __grid_constant__ Problem problem,
                         const __grid_constant__ Gradients gradients, const T* const incoming,
                         const int64_t count) {
  for_each_item(count, [&](int64_t item) {
    const int64_t of_level = item / problem.points();
    const int64_t row = of_level / problem.levels(), index = of_level % problem.levels();
    differentiate(problem, problem.row(row), problem.level(index), index, item % problem.points(),
                  incoming + row * problem.channels(), gradients);
  });
}

template <class T>
void launch_forward(const Problem& problem, T* output, void* stream) {
  const int64_t count = problem.rows() * problem.channels(), *const steps = problem.value.strides;
  if (steps[3] == 1 && are_whole_packs<T>(output, problem.channels()) &&
      are_whole_packs<T>(problem.value.data, steps[0], steps[1], steps[2])) {
    launch_items(attend_packs<T>, count / Pack<T>::kChannels, stream, problem, output);
  } else {
    launch_items(attend_elements<T>, count, stream, problem, output);
  }
}

template <class T>
void launch_backward(const Problem& problem, const T* incoming, const Gradients& gradients,
                     const RoideployContext& context) {
  if (gradients.value.data && context.deterministic) {
    const int64_t maps = problem.images() * problem.heads() * problem.levels();
    launch_items(spread_elements_in_order<T>, maps * problem.channels(), context.stream, problem,
                 gradients.value, incoming);
  } else if (gradients.value.data) {
    launch_items(spread_elements<T>, problem.rows() * problem.channels(), context.stream, problem,
                 gradients.value, incoming);
  }
  if (gradients.locations.data || gradients.weights.data) {
    launch_items(differentiate_points<T>, problem.rows() * problem.levels() * problem.points(),
                 context.stream, problem, gradients, incoming);
  }
}

}  // namespace

void attention_forward(const Problem& problem, void* output, const RoideployContext& context) {
  with_type(problem.value.type, [&](auto tag) {
    launch_forward(problem, static_cast<decltype(tag)*>(output), context.stream);
  });
}

void attention_backward(const Problem& problem, const void* incoming, const Gradients& gradients,
                        const RoideployContext& context) {
  with_type(problem.value.type, [&](auto tag) {
    launch_backward(problem, static_cast<const decltype(tag)*>(incoming), gradients, context);
  });
}

}  // namespace roideploy::cuda
