// The SIMD executor's copy of the features, and its steps.
#pragma once

#include <memory>

#include "cpu/interrupt.h"
#include "cpu/isa.h"
#include "ops/deform/problem.h"

namespace roideploy::deform {

using cpu::kBlock;

constexpr int kStrip = 64;  // the most positions that are placed and sampled together

// The sampled channels of some images as float32 [image, run, cell, kBlock], so that a corner of a
// sample is one cache line. After each map comes a spare cell, which stands for all that are off
// it.
class Blocks {
 public:
  static int64_t image_floats(const Problem& problem) {
    return problem.runs(kBlock) * (problem.cells() + 1) * kBlock;
  }

  Blocks(const Problem& problem, int capacity)
      : runs_(problem.runs(kBlock)),
        map_floats_((problem.cells() + 1) * kBlock),
        lines_(new Line[size_t(capacity * image_floats(problem) / kBlock)]) {}

  int first_image = 0;

  int64_t map_floats() const { return map_floats_; }
  float* map(int image, int run) const {
    return reinterpret_cast<float*>(lines_.get()) +
           (int64_t(image - first_image) * runs_ + run) * map_floats_;
  }

 private:
  struct alignas(kBlock * sizeof(float)) Line {
    float lanes[kBlock];
  };

  int runs_;
  int64_t map_floats_;
  std::unique_ptr<Line[]> lines_;
};

// Positions, or cells, of one image that follow each other in row-major order.
struct Strip {
  int image, first, count;
};

// Copies cells of a run of the features into their place in the blocks.
void copy_to_blocks(const Problem& problem, const Blocks& blocks, int run, Strip cells);

// These take up to kStrip positions, in all channels.
void sample_strip(const Problem& problem, const Blocks& blocks, Strip strip, void* columns);
void differentiate_strip(const Problem& problem, const Blocks& blocks, Strip strip,
                         const void* incoming, const Gradients& gradients);

// Adds to one run of one image of the features' gradient. It overwrites that map of the blocks.
void spread_map(const Problem& problem, const Blocks& blocks, int image, int run,
                const void* incoming, const RoideployTensor& gradient, cpu::Interrupt& interrupt);

}  // namespace roideploy::deform
