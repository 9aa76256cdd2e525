// The SIMD steps of the backward pass.
#include "ops/deform/cpu/blocks.h"
#include "ops/deform/sample.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/deform/cpu/simd/backward.cc"
#include <hwy/foreach_target.h>

#include "ops/deform/cpu/simd/corners-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::deform::HWY_NAMESPACE {
namespace {

// For each corner and position, the lanes of a sum over channels.
using Products = float[kCorners][kStrip][kLanes];

// Adds one run's cells times its incoming gradients, which are [position, kBlock].
void add_products(const Corners& corners, const float* map, const float* incoming, int count,
                  Products& products) {
  const Tag d;
  for (int position = 0; position < count; ++position, incoming += kBlock) {
    HWY_UNROLL(4)
    for (int n = 0; n < kCorners; ++n) {
      const float* const cell = map + corners.cell[n][position];
      Vector sum = hn::Load(d, products[n][position]);
      for (int c = 0; c < kBlock; c += kLanes)
        sum = hn::MulAdd(hn::Load(d, cell + c), hn::Load(d, incoming + c), sum);
      hn::Store(sum, d, products[n][position]);
    }
  }
}

template <class T>
void differentiate(const Problem& problem, const Blocks& blocks, Strip strip, const T* columns,
                   const Gradients& gradients) {
  Placer<T> placer(problem, strip);
  Corners corners;
  HWY_ALIGN float incoming[kStrip * kBlock];
  const int per_group = problem.runs_per_group(kBlock);
  for (int index = 0; index < problem.groups(); ++index) {
    const int group = problem.whole_group(index).group;
    for (int tap = 0; tap < problem.taps(); ++tap) {
      placer.place(group, tap, Skip::kOffMap, corners);
      HWY_ALIGN Products products = {};
      for (int n = index * per_group; n < (index + 1) * per_group; ++n) {
        const Run run = problem.run(n, kBlock);
        if (run.count == 0) continue;
        read_items(placer.items(columns, tap, run), incoming);
        add_products(corners, blocks.map(strip.image, n), incoming, strip.count, products);
      }
      Position at{strip.image, strip.first / problem.x.outputs, strip.first % problem.x.outputs};
      for (int position = 0; position < strip.count; ++position) {
        float sums[kCorners];
        for (int n = 0; n < kCorners; ++n)
          sums[n] = hn::ReduceSum(Tag(), hn::Load(Tag(), products[n][position]));
        add_slopes(gradients, at, problem.plane(group, tap), placer.down[position],
                   placer.right[position], placer.mask[position], sums);
        if (++at.column == problem.x.outputs) at.column = 0, ++at.row;
      }
    }
  }
}

template <class T>
void spread(const Problem& problem, Strip strip, Run run, const T* columns, float* map) {
  const Tag d;
  Placer<T> placer(problem, strip);
  Corners corners;
  HWY_ALIGN float incoming[kStrip * kBlock];
  for (int tap = 0; tap < problem.taps(); ++tap) {
    placer.place(run.group, tap, Skip::kOffMapOrWeightless, corners);
    read_items(placer.items(columns, tap, run), incoming);
    for (int position = 0; position < strip.count; ++position) {
      HWY_UNROLL(4)
      for (int n = 0; n < kCorners; ++n) {
        float* const cell = map + corners.cell[n][position];
        const Vector weight = hn::Set(d, corners.weight[n][position]);
        for (int c = 0; c < kBlock; c += kLanes) {
          const Vector value = hn::Load(d, incoming + position * kBlock + c);
          hn::Store(hn::MulAdd(weight, value, hn::Load(d, cell + c)), d, cell + c);
        }
      }
    }
  }
}

void add_items(const float* from, const Items<float>& to) {
  if (to.item_step == 1) {
    return write_planes<true>(
        to, [&](int n, int c) HWY_ATTR { return hn::Load(Tag(), from + n * kBlock + c); });
  }
  for (int n = 0; n < to.count; ++n) {
    for (int c = 0; c < to.channels; ++c)
      to.data[n * to.item_step + c * to.channel_step] += from[n * kBlock + c];
  }
}

}  // namespace

void differentiate_strip(const Problem& problem, const Blocks& blocks, Strip strip,
                         const void* incoming, const Gradients& gradients) {
  with_element(problem.features.type, [&](auto tag) HWY_ATTR {
    differentiate(problem, blocks, strip, static_cast<const decltype(tag)*>(incoming), gradients);
  });
}

void spread_map(const Problem& problem, const Blocks& blocks, int image, int index,
                const void* incoming, const RoideployTensor& gradient, cpu::Interrupt& interrupt) {
  const Run run = problem.run(index, kBlock);
  if (run.count == 0) return;
  float* const map = blocks.map(image, index);
  std::fill_n(map, blocks.map_floats(), 0.0f);
  const int positions = int(problem.positions());
  with_element(problem.features.type, [&](auto tag) HWY_ATTR {
    for (int first = 0; first < positions; first += kStrip) {
      interrupt.poll();
      const Strip strip{image, first, std::min(kStrip, positions - first)};
      spread(problem, strip, run, static_cast<const decltype(tag)*>(incoming), map);
    }
  });
  const Strip cells{image, 0, int(problem.cells())};
  for_each_piece(gradient, cells, [&](int done, int row, int column, int count) HWY_ATTR {
    add_items(map + done * kBlock, {element<float>(gradient, image, run.first, row, column),
                                    gradient.strides[1], gradient.strides[3], run.count, count});
  });
}

}  // namespace roideploy::deform::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::deform {

HWY_EXPORT(differentiate_strip);
void differentiate_strip(const Problem& problem, const Blocks& blocks, Strip strip,
                         const void* incoming, const Gradients& gradients) {
  HWY_DYNAMIC_DISPATCH(differentiate_strip)(problem, blocks, strip, incoming, gradients);
}

HWY_EXPORT(spread_map);
void spread_map(const Problem& problem, const Blocks& blocks, int image, int run,
                const void* incoming, const RoideployTensor& gradient, cpu::Interrupt& interrupt) {
  HWY_DYNAMIC_DISPATCH(spread_map)(problem, blocks, image, run, incoming, gradient, interrupt);
}

}  // namespace roideploy::deform
#endif
