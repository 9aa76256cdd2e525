// The SIMD steps of the forward pass.
#include "ops/deform/cpu/blocks.h"
#include "ops/deform/sample.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/deform/cpu/simd/forward.cc"
#include <hwy/foreach_target.h>

#include "ops/deform/cpu/simd/corners-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::deform::HWY_NAMESPACE {
namespace {

// One position's sample, in any channels of a group.
struct Blend {
  int32_t cell[kCorners];
  Vector weight[kCorners];

  template <class T>
  HWY_INLINE Blend(const Corners<T>& corners, int position) {
    HWY_UNROLL(4)
    for (int n = 0; n < kCorners; ++n) {
      cell[n] = corners.cell[n][position];
      weight[n] = hn::Set(Tag(), corners.weight[n][position]);
    }
  }

  HWY_INLINE Vector of(const float* lanes) const {
    Vector sum = hn::Mul(weight[0], hn::Load(Tag(), lanes + cell[0]));
    HWY_UNROLL(3)
    for (int n = 1; n < kCorners; ++n)
      sum = hn::MulAdd(weight[n], hn::Load(Tag(), lanes + cell[n]), sum);
    return sum;
  }
};

// `to` has all the channels of a group, whose runs' maps start at `maps`.
template <class T>
void sample_channels_last(const Corners<T>& corners, const float* maps, int64_t map_floats,
                          const Items<T> to) {
  for (int position = 0; position < to.count; ++position) {
    const Blend blend(corners, position);
    T* const target = to.data + position * to.item_step;
    const float* map = maps;
    int first = 0;
    for (; first + kBlock <= to.channels; first += kBlock, map += map_floats) {
      HWY_UNROLL(4)
      for (int c = 0; c < kBlock; c += kLanes) store(blend.of(map + c), target + first + c);
    }
    for (int c = 0; first + c < to.channels; c += kLanes)
      store(blend.of(map + c), target + first + c, std::min(kLanes, to.channels - first - c));
  }
}

template <class T>
void sample(const Problem& problem, const Blocks& blocks, Strip strip, T* columns) {
  Corners<T> corners(problem, strip);
  const int per_group = problem.runs_per_group(kBlock);
  for (int group = 0; group < problem.groups(); ++group) {
    const Run whole = problem.whole_group(group);
    const float* const maps = blocks.map(strip.image, group * per_group);
    for (int tap = 0; tap < problem.taps(); ++tap) {
      corners.place(whole.group, tap, Skip::kOffMapOrWeightless);
      if (problem.channels_last) {
        sample_channels_last(corners, maps, blocks.map_floats(),
                             corners.items(columns, tap, whole));
        continue;
      }
      for (int first = 0; first < whole.count; first += kBlock) {
        const Run run{whole.group, whole.first + first, std::min(kBlock, whole.count - first)};
        const float* const map = maps + first / kBlock * blocks.map_floats();
        write_planes<false>(corners.items(columns, tap, run), [&](int position, int c) HWY_ATTR {
          return Blend(corners, position).of(map + c);
        });
      }
    }
  }
}

}  // namespace

void copy_to_blocks(const Problem& problem, const Blocks& blocks, int index, Strip cells) {
  const Run run = problem.run(index, kBlock);
  if (run.count == 0) return;
  const RoideployTensor& features = problem.features;
  float* const map = blocks.map(cells.image, index);
  if (cells.first == 0) std::fill_n(map + problem.cells() * kBlock, kBlock, 0.0f);
  with_element(features.type, [&](auto tag) HWY_ATTR {
    using T = const decltype(tag);
    for_each_piece(features, cells, [&](int done, int row, int column, int count) HWY_ATTR {
      const Items<T> from{element<T>(features, cells.image, run.first, row, column),
                          features.strides[1], features.strides[3], run.count, count};
      read_items(from, map + (cells.first + done) * kBlock);
    });
  });
}

void sample_strip(const Problem& problem, const Blocks& blocks, Strip strip, void* columns) {
  with_element(problem.features.type, [&](auto tag) HWY_ATTR {
    sample(problem, blocks, strip, static_cast<decltype(tag)*>(columns));
  });
}

}  // namespace roideploy::deform::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::deform {

HWY_EXPORT(copy_to_blocks);
void copy_to_blocks(const Problem& problem, const Blocks& blocks, int run, Strip cells) {
  HWY_DYNAMIC_DISPATCH(copy_to_blocks)(problem, blocks, run, cells);
}

HWY_EXPORT(sample_strip);
void sample_strip(const Problem& problem, const Blocks& blocks, Strip strip, void* columns) {
  HWY_DYNAMIC_DISPATCH(sample_strip)(problem, blocks, strip, columns);
}

}  // namespace roideploy::deform
#endif
