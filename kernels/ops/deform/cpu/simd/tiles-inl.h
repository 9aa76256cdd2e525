// Moves items, which are cells or positions, between a tensor and float32 [item, kBlock].
#if defined(ROIDEPLOY_DEFORM_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROIDEPLOY_DEFORM_TILES_INL_H
#undef ROIDEPLOY_DEFORM_TILES_INL_H
#else
#define ROIDEPLOY_DEFORM_TILES_INL_H
#endif

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::deform::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

// Up to kBlock channels of equally spaced items in a tensor.
template <class T>
struct Items {
  T* data;
  int64_t channel_step, item_step;
  int channels, count;
};

// By number, since it may lie past the tensor, where a prefetch does no harm.
template <class T>
HWY_INLINE void prefetch_ahead(const T* from, int elements) {
  hwy::Prefetch(reinterpret_cast<const T*>(uintptr_t(from) + uintptr_t(elements) * sizeof(T)));
}

// Calls fn(done, row, column, count) for each piece of a strip of a map that is equally spaced.
template <class Fn>
HWY_INLINE void for_each_piece(const RoideployTensor& map, Strip strip, const Fn& fn) {
  const int width = int(map.shape[3]);
  const bool rows_join = map.strides[2] == width * map.strides[3];
  for (int done = 0, count; done < strip.count; done += count) {
    const int row = (strip.first + done) / width, column = (strip.first + done) % width;
    count = rows_join ? strip.count : std::min(strip.count - done, width - column);
    fn(done, row, column, count);
  }
}

// Lanes past the last channel become 0.
template <class T>
void read_items(const Items<const T>& from, float* to) {
  const Tag d;
  for (int first = 0; first < kBlock; first += kLanes) {
    const int channels = clamp(from.channels - first, 0, kLanes);
    const T* const source = from.data + (channels > 0 ? first * from.channel_step : 0);
    if (from.channel_step == 1 || channels == 0) {
      for (int n = 0; n < from.count; ++n)
        hn::Store(load(source + n * from.item_step, channels), d, to + n * kBlock + first);
    } else if (from.item_step == 1) {
      for (int at = 0; at < from.count; at += kLanes) {
        const int count = std::min(kLanes, from.count - at);
        Vector tile[kLanes];
        HWY_UNROLL(16)
        for (int c = 0; c < kLanes; ++c) {
          tile[c] = hn::Zero(d);
          if (c >= channels) continue;
          prefetch_ahead(source + c * from.channel_step + at, kStrip);
          tile[c] = load(source + c * from.channel_step + at, count);
        }
        transpose(tile);
        HWY_UNROLL(16)
        for (int n = 0; n < kLanes; ++n) {
          if (n < count) hn::Store(tile[n], d, to + (at + n) * kBlock + first);
        }
      }
    } else {
      for (int n = 0; n < from.count; ++n) {
        T lanes[kLanes];
        for (int c = 0; c < channels; ++c)
          lanes[c] = source[n * from.item_step + c * from.channel_step];
        hn::Store(load(lanes, channels), d, to + n * kBlock + first);
      }
    }
  }
}

// Writes items whose own step is 1. item(n, first) gives the vector of item n from a channel on.
template <bool kAdd, class T, class Item>
HWY_INLINE void write_planes(const Items<T>& to, const Item& item) {
  for (int first = 0; first < to.channels; first += kLanes) {
    for (int at = 0; at < to.count; at += kLanes) {
      const int count = std::min(kLanes, to.count - at);
      Vector tile[kLanes];
      HWY_UNROLL(16)
      for (int n = 0; n < kLanes; ++n) tile[n] = n < count ? item(at + n, first) : hn::Zero(Tag());
      transpose(tile);
      HWY_UNROLL(16)
      for (int c = 0; c < kLanes; ++c) {
        if (first + c >= to.channels) continue;
        T* const target = to.data + (first + c) * to.channel_step + at;
        prefetch_ahead(target, kStrip);
        store(kAdd ? hn::Add(tile[c], load(target, count)) : tile[c], target, count);
      }
    }
  }
}

}  // namespace roideploy::deform::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
