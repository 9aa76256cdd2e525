// Vector building blocks. Highway compiles each -inl.h file once for each instruction set, in a
// namespace of its own, which is why their guards toggle. Target pragmas, and no compiler flags,
// enable the instructions: so the inline functions of other headers, of which the linker keeps one
// copy, stay fit for any CPU.
#if defined(ROIDEPLOY_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROIDEPLOY_VECTOR_INL_H
#undef ROIDEPLOY_VECTOR_INL_H
#else
#define ROIDEPLOY_VECTOR_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "core/numeric.h"
#include "cpu/isa.h"

// After every header whose code must not use this instruction set.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kBlock>;
using Vector = hn::Vec<Tag>;
constexpr int kLanes = int(hn::MaxLanes(Tag()));
constexpr int kParts = kBlock / kLanes;  // vectors in a block
constexpr bool kEmulatesHalf = HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128;

// Conversions from and to the element type.
template <class D, class V>
HWY_INLINE hn::Vec<D> promote(D d, V raw) {
  using T = hn::TFromV<V>;
  if constexpr (std::is_same_v<T, float>) {
    return raw;
  } else if constexpr (std::is_same_v<T, Half> && kEmulatesHalf) {
    // Highway's emulation turns infinity and NaN into numbers from 65536 on.
    const auto value = hn::PromoteTo(d, raw);
    const auto special = hn::Ge(hn::Abs(value), hn::Set(d, 65536.0f));
    return hn::Or(value, hn::IfThenElseZero(special, hn::Inf(d)));
  } else {
    return hn::PromoteTo(d, raw);
  }
}

template <class T, class V>
HWY_INLINE auto demote(V value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return hn::DemoteTo(hn::Rebind<T, hn::DFromV<V>>(), value);
  }
}

// Loads and stores of the first `count` lanes.
template <class T>
HWY_INLINE Vector load(const T* from, int count = kLanes) {
  const hn::Rebind<T, Tag> narrow;
  return promote(
      Tag(), count == kLanes ? hn::LoadU(narrow, from) : hn::LoadN(narrow, from, size_t(count)));
}

template <class T>
HWY_INLINE void store(Vector value, T* to, int count = kLanes) {
  const hn::Rebind<T, Tag> narrow;
  if (count == kLanes) {
    hn::StoreU(demote<T>(value), narrow, to);
  } else {
    hn::StoreN(demote<T>(value), narrow, to, size_t(count));
  }
}

// The greater of the two, or `maximum` if `value` is NaN.
template <class V>
HWY_INLINE V keep_greater(V value, V maximum) {
#if HWY_ARCH_X86
  return hn::Max(value, maximum);
#else
  return hn::IfThenElse(hn::Gt(value, maximum), value, maximum);
#endif
}

// Transposes a square of kLanes vectors: first within 128-bit blocks, then the blocks themselves.
HWY_INLINE void transpose(Vector* rows) {
  const Tag d;
  const hn::Repartition<uint64_t, Tag> pairs;
  HWY_UNROLL(4)
  for (int i = 0; i < kLanes; i += 4) {
    const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, rows[i], rows[i + 1]));
    const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[i], rows[i + 1]));
    const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, rows[i + 2], rows[i + 3]));
    const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[i + 2], rows[i + 3]));
    rows[i] = hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23));
    rows[i + 1] = hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23));
    rows[i + 2] = hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23));
    rows[i + 3] = hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23));
  }
  if constexpr (kLanes >= 8) {
    HWY_UNROLL(8)
    for (int n = 0; n < kLanes / 2; ++n) {
      const int i = n / 4 * 8 + n % 4;
      const Vector even = hn::InterleaveEvenBlocks(d, rows[i], rows[i + 4]);
      rows[i + 4] = hn::InterleaveOddBlocks(d, rows[i], rows[i + 4]);
      rows[i] = even;
    }
  }
  if constexpr (kLanes == 16) {
    HWY_UNROLL(8)
    for (int i = 0; i < 8; ++i) {
      const Vector lower = hn::ConcatLowerLower(d, rows[i + 8], rows[i]);
      rows[i + 8] = hn::ConcatUpperUpper(d, rows[i + 8], rows[i]);
      rows[i] = lower;
    }
  }
}

// Calls fn with a value of the element type, which is never float64 here.
template <class Fn>
HWY_INLINE void with_element(int type, const Fn& fn) {
  if (type == ROIDEPLOY_FLOAT16) return fn(Half{});
  if (type == ROIDEPLOY_BFLOAT16) return fn(BFloat16{});
  fn(float{});
}

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
