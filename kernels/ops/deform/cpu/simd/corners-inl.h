// Places the samples of one tap along a strip. It is sample.h's geometry, a vector at a time.
#if defined(ROIDEPLOY_DEFORM_CORNERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROIDEPLOY_DEFORM_CORNERS_INL_H
#undef ROIDEPLOY_DEFORM_CORNERS_INL_H
#else
#define ROIDEPLOY_DEFORM_CORNERS_INL_H
#endif

#include "ops/deform/cpu/simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::deform::HWY_NAMESPACE {

// Which corners are pointed at the spare cell.
enum class Skip { kOffMap, kOffMapOrWeightless };

// Of each sample of one tap along a strip.
struct Corners {
  static constexpr int kPitch =
      kStrip + kBlock;  // so that the rows fall into all of a cache's sets

  HWY_ALIGN int32_t cell[kCorners][kPitch];  // in floats from the start of a map of the blocks
  HWY_ALIGN float weight[kCorners][kPitch];
};

template <class T>
class Placer {
 public:
  // The fractions and the mask of the tap that was placed last.
  HWY_ALIGN float down[kStrip] = {};
  HWY_ALIGN float right[kStrip] = {};
  HWY_ALIGN float mask[kStrip];

  Placer(const Problem& problem, Strip strip) : problem_(problem), strip_(strip) {
    int row = strip.first / problem.x.outputs, column = strip.first % problem.x.outputs;
    start_ = {strip.image, row, column};
    for (int n = 0; n < strip.count; ++n) {
      top_[n] = problem.y.origin(row, 0);
      left_[n] = problem.x.origin(column, 0);
      if (++column == problem.x.outputs) column = 0, ++row;
    }
    std::fill_n(mask, kStrip, 1.0f);
  }

  // The strip's columns for a tap and a run.
  template <class U>
  Items<U> items(U* columns, int tap, Run run) const {
    return {columns + problem_.column_at(start_, tap, run.first), problem_.channel_step(),
            problem_.position_step(), run.count, strip_.count};
  }

  void place(int group, int tap, Skip skip, Corners& corners) {
    const int64_t plane = problem_.plane(group, tap);
    read(problem_.offsets, 2 * plane, down);
    read(problem_.offsets, 2 * plane + 1, right);
    if (problem_.mask.data) read(problem_.mask, plane, mask);
    const Tag d;
    const Integers di;
    const auto spare = hn::Set(di, int32_t(problem_.cells()) * kBlock);
    const int line = problem_.x.cells * kBlock;
    for (int at = 0; at < strip_.count; at += kLanes) {
      const Sides y = sides(problem_.y, tap / problem_.x.kernel, top_ + at, down + at);
      const Sides x = sides(problem_.x, tap % problem_.x.kernel, left_ + at, right + at);
      const auto first = hn::Add(hn::Mul(y.cell, hn::Set(di, line)),  //
                                 hn::Mul(x.cell, hn::Set(di, kBlock)));
      HWY_UNROLL(4)
      for (int n = 0; n < kCorners; ++n) {
        const Vector share = hn::Mul(y.weight[n / 2], x.weight[n % 2]);
        auto counts = hn::And(y.on_map[n / 2], x.on_map[n % 2]);
        if (skip == Skip::kOffMapOrWeightless)
          counts = hn::AndNot(hn::Eq(share, hn::Zero(d)), counts);
        const auto own = hn::Add(first, hn::Set(di, n / 2 * line + n % 2 * kBlock));
        hn::Store(hn::IfThenElse(hn::RebindMask(di, counts), own, spare), di, corners.cell[n] + at);
        hn::Store(hn::Mul(share, hn::Load(d, mask + at)), d, corners.weight[n] + at);
      }
    }
  }

 private:
  using Integers = hn::RebindToSigned<Tag>;

  // The two cells around each place along an axis.
  struct Sides {
    hn::Vec<Integers> cell;
    Vector weight[2];
    hn::Mask<Tag> on_map[2];
  };

  // Replaces the offsets with the fractions.
  static HWY_INLINE Sides sides(const Axis& axis, int tap, const int32_t* origins, float* offsets) {
    const Tag d;
    const Integers di;
    const Vector one = hn::Set(d, 1), cells = hn::Set(d, float(axis.cells));
    const auto origin = hn::Add(hn::Load(di, origins), hn::Set(di, tap * axis.dilation));
    const Vector place = hn::Add(hn::ConvertTo(d, origin), hn::Load(d, offsets));
    const auto near = hn::And(hn::Ge(place, hn::Neg(one)), hn::Lt(place, cells));
    const Vector below = hn::Floor(hn::IfThenElseZero(near, place));
    const Vector fraction =
        hn::IfThenElseZero(hn::Or(near, hn::IsNaN(place)), hn::Sub(place, below));
    hn::Store(fraction, d, offsets);
    return {hn::ConvertTo(di, below),
            {hn::Sub(one, fraction), fraction},
            {hn::And(near, hn::Ge(below, hn::Zero(d))),
             hn::And(near, hn::Lt(hn::Add(below, one), cells))}};
  }

  void read(const RoideployTensor& tensor, int64_t plane, float* to) const {
    const int64_t step = tensor.strides[3];
    for_each_piece(tensor, strip_, [&](int done, int row, int column, int count) HWY_ATTR {
      const T* const from = element<T>(tensor, strip_.image, plane, row, column);
      int n = 0;
      for (; step == 1 && n + kLanes <= count; n += kLanes) {
        // The planes are more streams than a processor follows by itself.
        prefetch_ahead(from + n, kStrip);
        hn::StoreU(load(from + n), Tag(), to + done + n);
      }
      for (; n < count; ++n) to[done + n] = convert<float>(from[n * step]);
    });
  }

  const Problem& problem_;
  const Strip strip_;
  Position start_;
  // The origins of the first tap.
  HWY_ALIGN int32_t top_[kStrip] = {};
  HWY_ALIGN int32_t left_[kStrip] = {};
};

}  // namespace roideploy::deform::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
