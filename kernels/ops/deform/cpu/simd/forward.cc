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

  HWY_INLINE Blend(const Corners& corners, int position) {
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

// Columns this large would not stay in the caches for the product that reads them next.
constexpr int64_t kStreamedElements = 4 << 20;
constexpr int kTapBatch = 9;        // taps that are placed before any is sampled
constexpr int kWrittenAhead = 512;  // elements

// Writes channels-last columns in the order in which they lie. `to` is the first tap's, with all
// the channels of a group, whose runs' maps start at `maps`.
template <bool kStream, class T>
void blend_rows(const Corners* corners, int taps, int tap_step, const float* maps,
                int64_t map_floats, const Items<T> to) {
  for (int position = 0; position < to.count; ++position) {
    for (int tap = 0; tap < taps; ++tap) {
      const Blend blend(corners[tap], position);
      T* const target = to.data + position * to.item_step + tap * tap_step;
      const float* map = maps;
      int first = 0;
      for (; first + kBlock <= to.channels; first += kBlock, map += map_floats) {
        if constexpr (!kStream) prefetch_ahead(target + first, kWrittenAhead);
        HWY_UNROLL(4)
        for (int c = 0; c < kBlock; c += kLanes) {
          if constexpr (kStream) {
            hn::Stream(blend.of(map + c), Tag(), target + first + c);
          } else {
            store(blend.of(map + c), target + first + c);
          }
        }
      }
      for (int c = 0; !kStream && first + c < to.channels; c += kLanes)
        store(blend.of(map + c), target + first + c, std::min(kLanes, to.channels - first - c));
    }
  }
  if constexpr (kStream) hwy::FlushStream();
}

// Only whole cache lines are worth streaming.
bool is_streamed(const Problem& problem, const Items<float>& columns) {
  return problem.images * problem.positions() * problem.position_step() >= kStreamedElements &&
         problem.channels % kBlock == 0 && columns.channels % kBlock == 0 &&
         reinterpret_cast<uintptr_t>(columns.data) % (kBlock * sizeof(float)) == 0;
}

template <class T>
void sample_rows(const Problem& problem, Placer<T>& placer, Run whole, const float* maps,
                 int64_t map_floats, T* columns) {
  Corners corners[kTapBatch];
  for (int first = 0; first < problem.taps(); first += kTapBatch) {
    const int taps = std::min(kTapBatch, problem.taps() - first);
    for (int tap = 0; tap < taps; ++tap)
      placer.place(whole.group, first + tap, Skip::kOffMapOrWeightless, corners[tap]);
    const Items<T> to = placer.items(columns, first, whole);
    auto* blend = blend_rows<false, T>;
    if constexpr (std::is_same_v<T, float>) {
      if (is_streamed(problem, to)) blend = blend_rows<true, T>;
    }
    blend(corners, taps, problem.channels, maps, map_floats, to);
  }
}

template <class T>
void sample_planes(const Problem& problem, Placer<T>& placer, Run whole, const float* maps,
                   int64_t map_floats, T* columns) {
  Corners corners;
  for (int tap = 0; tap < problem.taps(); ++tap) {
    placer.place(whole.group, tap, Skip::kOffMapOrWeightless, corners);
    for (int first = 0; first < whole.count; first += kBlock) {
      const Run run{whole.group, whole.first + first, std::min(kBlock, whole.count - first)};
      const float* const map = maps + first / kBlock * map_floats;
      write_planes<false>(placer.items(columns, tap, run), [&](int position, int c) HWY_ATTR {
        return Blend(corners, position).of(map + c);
      });
    }
  }
}

template <class T>
void sample(const Problem& problem, const Blocks& blocks, Strip strip, T* columns) {
  Placer<T> placer(problem, strip);
  const auto sample_group = problem.channels_last ? sample_rows<T> : sample_planes<T>;
  for (int group = 0; group < problem.groups(); ++group) {
    const float* const maps = blocks.map(strip.image, group * problem.runs_per_group(kBlock));
    sample_group(problem, placer, problem.whole_group(group), maps, blocks.map_floats(), columns);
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
