// The ways to read several channels of one cell. A source gives kCount vectors of tag D.
#if defined(ROIDEPLOY_SOURCES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROIDEPLOY_SOURCES_INL_H
#undef ROIDEPLOY_SOURCES_INL_H
#else
#define ROIDEPLOY_SOURCES_INL_H
#endif

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {

// A block of channels that lie side by side: the ring, partial results, or a channels-last map.
template <class T>
struct Adjacent {
  using D = Tag;
  static constexpr int kCount = kParts;
  const T* data;

  HWY_INLINE Adjacent from(ptrdiff_t at) const { return {data + at}; }
  HWY_INLINE Vector read(ptrdiff_t at, int part) const { return load(data + at + part * kLanes); }
};

// Four channels that lie anywhere.
template <class T>
struct Planes {
  using D = hn::Full128<float>;
  static constexpr int kCount = 1;
  const T *a, *b, *c, *e;

  // The four from `first` on. Those past the last channel repeat it.
  HWY_INLINE static Planes of(const T* data, int64_t step, int first, int channels) {
    const int last = channels - 1;
    return {data + first * step, data + std::min(first + 1, last) * step,
            data + std::min(first + 2, last) * step, data + std::min(first + 3, last) * step};
  }

  HWY_INLINE Planes from(ptrdiff_t at) const { return {a + at, b + at, c + at, e + at}; }

  HWY_INLINE hn::Vec<D> read(ptrdiff_t at, int) const {
    if constexpr (std::is_same_v<T, float>) {
      return hn::Dup128VecFromValues(D(), a[at], b[at], c[at], e[at]);
    } else {
      const hn::Rebind<T, D> narrow;
      return promote(D(),
                     hn::Dup128VecFromValues(narrow, a[at], b[at], c[at], e[at], {}, {}, {}, {}));
    }
  }
};

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
