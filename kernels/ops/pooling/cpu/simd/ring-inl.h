// A window of map rows in the block layout, which slides down the map as a sweep's items need it.
#if defined(ROIDEPLOY_RING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROIDEPLOY_RING_INL_H
#undef ROIDEPLOY_RING_INL_H
#else
#define ROIDEPLOY_RING_INL_H
#endif

#include "ops/pooling/cpu/simd/layout-inl.h"
#include "ops/pooling/cpu/unit.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {

// Calls fn(x, count) for each run of cells of row y that the sweep reads.
template <class Fn>
HWY_INLINE void for_each_touched(const Unit& unit, int y, const Fn& fn) {
  const Sweep& sweep = unit.sweep;
  const int width = unit.job.problem.maps[sweep.level].width;
  for (uint64_t bits = sweep.touched[size_t(y - sweep.top)]; bits != 0;) {
    // The carry runs through the lowest run of ones.
    const uint64_t after = bits + (bits & (0 - bits));
    const int x = int(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits)) << sweep.strip_shift;
    const int end = (after ? int(hwy::Num0BitsBelowLS1Bit_Nonzero64(after)) : 64)
                    << sweep.strip_shift;
    fn(x, std::min(end, width) - x);
    bits &= after;
  }
}

template <class T>
HWY_INLINE Cells<T> cells_of(const Unit& unit, const View& view) {
  return {static_cast<T*>(view.data) + unit.offset(view), unit.step(view), view.column,
          unit.channels};
}

// Transposes the touched cells of a row of the features into its place in the ring.
template <class T>
void fill_row(const Unit& unit, int y, float* ring) {
  const View& view = unit.job.problem.levels[unit.sweep.level];
  auto map = cells_of<const T>(unit, view);
  map.ahead = view.row;
  float* const row = ring + unit.sweep.ring_row(y);
  for_each_touched(unit, y, [&](int x, int count) HWY_ATTR {
    gather(map.from(y * view.row + x * view.column), count, row + x * kBlock);
  });
}

// The rows that are in the ring.
struct Window {
  int begin, end;

  explicit Window(const Sweep& sweep) : begin(sweep.top), end(sweep.top) {}

  // Slides down until the last row is `bottom`, calling leave(y) and enter(y) on the way.
  template <class Leave, class Enter>
  HWY_INLINE void slide(const Sweep& sweep, int bottom, const Leave& leave, const Enter& enter) {
    const int first = bottom - sweep.ring_rows + 1;
    for (; begin < std::min(first, end); ++begin) leave(begin);
    begin = std::max(begin, first);
    for (end = std::max(end, first); end <= bottom; ++end) enter(end);
  }
};

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
