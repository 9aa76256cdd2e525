// With the vectors that every CPU has, since a row of bins has too few samples for wider ones.
#include "ops/pooling/cpu/rotated_samples.h"

// After every header of ours.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::FixedTag<float, kSamplesAtOnce> kFloats;
constexpr hn::FixedTag<int32_t, kSamplesAtOnce> kInts;
constexpr hn::FixedTag<uint64_t, kSamplesAtOnce / 2> kTaps;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

// `locate` and `share_of_high`, for several positions.
struct Neighbours {
  Ints low, high;
  Floats low_share, high_share;

  HWY_INLINE Neighbours(Floats position, int size) {
    const Floats clamped =
        hn::Clamp(position, hn::Zero(kFloats), hn::Set(kFloats, float(size - 1)));
    low = hn::ConvertInRangeTo(kInts, clamped);
    const Floats fraction = hn::Sub(clamped, hn::ConvertTo(kFloats, low));
    const auto is_between = hn::Gt(fraction, hn::Zero(kFloats));
    high = hn::Sub(low, hn::VecFromMask(kInts, hn::RebindMask(kInts, is_between)));
    high_share = hn::IfThenElse(is_between, fraction, hn::Set(kFloats, 0.5f));
    low_share = hn::Sub(hn::Set(kFloats, 1), high_share);
  }
};

HWY_INLINE bool all_on_map(Floats position, int size) {
  return hn::AllTrue(kFloats, hn::And(hn::Ge(position, hn::Set(kFloats, -1)),
                                      hn::Le(position, hn::Set(kFloats, float(size)))));
}

// One corner of each of the first two samples, and of the last two.
struct Corner {
  hn::Vec<decltype(kTaps)> first, last;

  HWY_INLINE Corner(Ints column, Floats down, Floats across, Floats weight) {
    const Ints bits = hn::BitCast(kInts, hn::Mul(hn::Mul(down, across), weight));
    first = hn::BitCast(kTaps, hn::InterleaveLower(kInts, column, bits));
    last = hn::BitCast(kTaps, hn::InterleaveUpper(kInts, column, bits));
  }
};

}  // namespace

bool list_rotated_samples(const RotatedSamples& samples, const Frame<float>& frame, Size map,
                          Tap* taps, int32_t* rows) {
  static_assert(sizeof(Tap) == sizeof(uint64_t));
  const Floats cos = hn::Set(kFloats, frame.cos), sin = hn::Set(kFloats, frame.sin);
  const Floats centre_x = hn::Set(kFloats, frame.x), centre_y = hn::Set(kFloats, frame.y);
  const Floats weight = hn::Set(kFloats, samples.weight);
  for (size_t n = 0; n < samples.count; n += kSamplesAtOnce) {
    const Floats u = hn::LoadU(kFloats, samples.u + n), v = hn::LoadU(kFloats, samples.v + n);
    const Floats at_x = hn::Add(hn::Add(hn::Mul(v, sin), hn::Mul(u, cos)), centre_x);
    const Floats at_y = hn::Add(hn::Sub(hn::Mul(v, cos), hn::Mul(u, sin)), centre_y);
    if (!all_on_map(at_x, map.width) || !all_on_map(at_y, map.height)) return false;
    const Neighbours x(at_x, map.width), y(at_y, map.height);
    const Corner a(x.low, y.low_share, x.low_share, weight);
    const Corner b(x.high, y.low_share, x.high_share, weight);
    const Corner c(x.low, y.high_share, x.low_share, weight);
    const Corner d(x.high, y.high_share, x.high_share, weight);
    auto* const to = reinterpret_cast<uint64_t*>(taps + n * kSampleTaps);
    hn::StoreInterleaved4(a.first, b.first, c.first, d.first, kTaps, to);
    hn::StoreInterleaved4(a.last, b.last, c.last, d.last, kTaps, to + 2 * kSampleTaps);
    hn::StoreInterleaved4(y.low, y.low, y.high, y.high, kInts, rows + n * kSampleTaps);
  }
  return true;
}

}  // namespace roideploy::cpu
HWY_AFTER_NAMESPACE();
