#include "ops/deform/cpu/direct.h"

#include "cpu/parallel.h"
#include "ops/deform/sample.h"

namespace roideploy::deform {
namespace {

constexpr int kRunChannels = 4;

double cycles(const Problem& problem) {
  return 20.0 * problem.images * double(problem.positions()) * problem.taps() * problem.channels;
}

// Calls fn(position, tap, run) for each sample. One thread takes all of a run in an image, in
// order.
template <class Fn>
void for_each_sample(const Problem& problem, int width, const RoideployContext& context,
                     const Fn& fn) {
  const auto runs = size_t(problem.runs(width));
  cpu::parallel(context, size_t(problem.images) * runs, cycles(problem),
                [&](size_t task, cpu::Interrupt& interrupt) {
                  const Run run = problem.run(int(task % runs), width);
                  for (int tap = 0; tap < problem.taps() && run.count > 0; ++tap) {
                    for (int row = 0; row < problem.y.outputs; ++row) {
                      interrupt.poll();
                      for (int column = 0; column < problem.x.outputs; ++column)
                        fn(Position{int(task / runs), row, column}, tap, run);
                    }
                  }
                });
}

}  // namespace

void direct_forward(const Problem& problem, void* columns, const RoideployContext& context) {
  with_type(problem.features.type, [&](auto tag) {
    for_each_sample(problem, kRunChannels, context, [&](Position at, int tap, Run run) {
      sample_run(problem, at, tap, run, static_cast<decltype(tag)*>(columns));
    });
  });
}

void direct_backward(const Problem& problem, const void* incoming, const Gradients& gradients,
                     const RoideployContext& context) {
  with_type(problem.features.type, [&](auto tag) {
    using R = Real<decltype(tag)>;
    const auto* const columns = static_cast<const decltype(tag)*>(incoming);
    if (gradients.features.data) {
      for_each_sample(problem, kRunChannels, context, [&](Position at, int tap, Run run) {
        spread_run(problem, at, tap, run, columns, gradients.features,
                   [](R* cell, R value, int) { *cell += value; });
      });
    }
    if (gradients.offsets.data || gradients.mask.data) {
      for_each_sample(problem, problem.channels, context, [&](Position at, int tap, Run run) {
        differentiate_run(problem, at, tap, run, columns, gradients);
      });
    }
  });
}

}  // namespace roideploy::deform
