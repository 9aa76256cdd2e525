// Chooses the CPU executor of DeformIm2Col, and deals its steps to threads.
#include "cpu/parallel.h"
#include "ops/deform/cpu/blocks.h"
#include "ops/deform/cpu/direct.h"
#include "ops/deform/executors.h"

namespace roideploy::cpu {
namespace {

using deform::Blocks;
using deform::Problem;
using deform::Strip;

constexpr int kLeastChannels = 3;        // of a group; with fewer, a block is mostly padding
constexpr int64_t kMostCells = 1 << 26;  // so that a float's place in a map fits an int
constexpr int64_t kWaveFloats = 1 << 18;
constexpr int kCopiedCells = 2048;  // by one task

bool suits_simd(const Problem& problem) {
  return problem.features.type != ROIDEPLOY_FLOAT64 &&
         lesser(problem.group_channels, problem.channels) >= kLeastChannels &&
         greater(problem.cells(), problem.positions()) < kMostCells;
}

// The images whose blocks are in memory together: one, or as many small ones as a cache holds.
class Wave {
 public:
  Wave(const Problem& problem, const RoideployContext& context)
      : problem_(problem),
        context_(context),
        capacity_(
            int(clamp<int64_t>(kWaveFloats / Blocks::image_floats(problem), 1, problem.images))),
        blocks_(problem, capacity_) {}

  const Blocks& blocks() const { return blocks_; }

  // Moves on to the first images, or to the next ones, and says whether there are any.
  bool advance() {
    blocks_.first_image += images_;
    images_ = lesser(capacity_, problem_.images - blocks_.first_image);
    return images_ > 0;
  }

  void copy_features() const {
    const int runs = problem_.runs(kBlock);
    const double cycles = double(images_ * Blocks::image_floats(problem_));
    for_each(int(problem_.cells()), kCopiedCells, runs, cycles,
             [&](Strip cells, int run, Interrupt&) {
               deform::copy_to_blocks(problem_, blocks_, run, cells);
             });
  }

  template <class Fn>
  void for_each_strip(const Fn& fn) const {
    for_each(int(problem_.positions()), deform::kStrip, 1, sampling_cycles(),
             [&](Strip strip, int, Interrupt&) { fn(strip); });
  }

  // Calls fn(image, run, interrupt).
  template <class Fn>
  void for_each_map(const Fn& fn) const {
    for_each(1, 1, problem_.runs(kBlock), sampling_cycles(),
             [&](Strip whole, int run, Interrupt& interrupt) { fn(whole.image, run, interrupt); });
  }

 private:
  double sampling_cycles() const {
    return 12.0 * images_ * double(problem_.positions()) * problem_.taps() * problem_.runs(kBlock);
  }

  // Cuts `length` into strips of `step`, and calls fn(strip, run, interrupt) for each image and
  // run.
  template <class Fn>
  void for_each(int length, int step, int runs, double cycles, const Fn& fn) const {
    const auto strips = size_t(divide_up(length, step));
    parallel(context_, size_t(images_) * size_t(runs) * strips, cycles,
             [&](size_t task, Interrupt& interrupt) {
               const int first = int(task % strips) * step;
               const size_t map = task / strips;
               const int image = blocks_.first_image + int(map / size_t(runs));
               fn(Strip{image, first, lesser(step, length - first)}, int(map % size_t(runs)),
                  interrupt);
             });
  }

  const Problem& problem_;
  const RoideployContext& context_;
  const int capacity_;
  Blocks blocks_;
  int images_ = 0;
};

}  // namespace

void deform_forward(const Problem& problem, void* columns, const RoideployContext& context) {
  if (!suits_simd(problem)) return deform::direct_forward(problem, columns, context);
  for (Wave wave(problem, context); wave.advance();) {
    wave.copy_features();
    wave.for_each_strip(
        [&](Strip strip) { deform::sample_strip(problem, wave.blocks(), strip, columns); });
  }
}

void deform_backward(const Problem& problem, const void* incoming,
                     const deform::Gradients& gradients, const RoideployContext& context) {
  if (!suits_simd(problem)) return deform::direct_backward(problem, incoming, gradients, context);
  for (Wave wave(problem, context); wave.advance();) {
    if (gradients.offsets.data || gradients.mask.data) {
      wave.copy_features();
      wave.for_each_strip([&](Strip strip) {
        deform::differentiate_strip(problem, wave.blocks(), strip, incoming, gradients);
      });
    }
    if (gradients.features.data) {
      wave.for_each_map([&](int image, int run, Interrupt& interrupt) {
        deform::spread_map(problem, wave.blocks(), image, run, incoming, gradients.features,
                           interrupt);
      });
    }
  }
}

}  // namespace roideploy::cpu
