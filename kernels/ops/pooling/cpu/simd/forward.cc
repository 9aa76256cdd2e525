// The SIMD forward executor.
#include "cpu/scratch.h"
#include "ops/pooling/cpu/unit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/pooling/cpu/simd/forward.cc"
#include <hwy/foreach_target.h>

#include "ops/pooling/cpu/simd/reduce-inl.h"
#include "ops/pooling/cpu/simd/ring-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::cpu::HWY_NAMESPACE {
namespace {

// An output this large would not stay in the caches for whatever reads it next.
constexpr int64_t kStreamedElements = 4 << 20;

class Forward {
 public:
  explicit Forward(const Unit& unit)
      : unit_(unit),
        sweep_(unit.sweep),
        problem_(unit.job.problem),
        view_(problem_.levels[sweep_.level]) {
    const size_t bin_floats = size_t(sweep_.max_bins + kLanes) * kBlock;
    const size_t partial_floats = size_t(sweep_.max_partials) * kBlock;
    bins_ = thread_scratch(2 * bin_floats + partial_floats + sweep_.ring_floats());
    planes_ = bins_ + bin_floats;
    partials_ = planes_ + bin_floats;
    ring_ = partials_ + partial_floats;
    // Planes fill only some lanes, and the rest must not hold slow values.
    if (sweep_.source != Source::kRing && unit.channels < kBlock) std::fill(bins_, ring_, 0.0f);
    if (!sweep_.separable || problem_.groups() == 1) return;
    for (int i = 0; i < problem_.output.height; ++i)
      down_.push_back(problem_.group(i, 0) * view_.channel);
    for (int j = 0; j < problem_.output.width; ++j)
      across_.push_back(problem_.group(0, j) * view_.channel);
  }

  template <class T>
  void run(Slices& slices) {
    Window window(sweep_);
    const auto map = cells_of<const T>(unit_, view_);
    while (const Item* item = slices.next()) {
      if (sweep_.source == Source::kRing) {
        window.slide(
            sweep_, item->bottom, [](int) {},
            [&](int y) HWY_ATTR { fill_row<T>(unit_, y, ring_); });
        read(Adjacent<float>{ring_}, *item, 0);
        finish(*item, 0, unit_.channels);
        continue;
      }
      for (int first = 0; first < unit_.channels; first += kBlock) {
        const int channels = std::min(kBlock, unit_.channels - first);
        const T* const data = map.data + first * map.channel_step;
        if (sweep_.source == Source::kPixels && channels == kBlock) {
          read(Adjacent<T>{data}, *item, 0);
        } else {
          for (int lane = 0; lane < channels; lane += 4) {
            const auto planes = Planes<T>::of(data, map.channel_step, lane, channels);
            if (down_.empty()) {
              read(planes, *item, lane);
            } else {
              reduce_grouped(planes, *item, down_.data(), across_.data(), bins_ + lane);
            }
          }
        }
        finish(*item, first, channels);
      }
    }
    hwy::FlushStream();
  }

 private:
  // Applies the taps that read the map, for the lanes from `lane` on.
  template <class From>
  void read(const From& source, const Item& item, int lane) const {
    const Reduce reduce = problem_.method.reduce;
    if (sweep_.separable) {
      if (reduce == Reduce::kSum) return reduce_across<false>(source, item, partials_ + lane);
      return reduce_across<true>(source, item, partials_ + lane);
    }
    float* const bins = bins_ + lane;
    if (problem_.method.rotated) return sum_samples(source, item, bins);
    if (reduce == Reduce::kSum) return reduce_listed<Reduce::kSum>(source, item, bins);
    if (reduce == Reduce::kCellMax) return reduce_listed<Reduce::kCellMax>(source, item, bins);
    reduce_listed<Reduce::kSampleMax>(source, item, bins);
  }

  // Writes the item's bins to `channels` output channels, from the unit's `first` on.
  void finish(const Item& item, int first, int channels) const {
    if (sweep_.separable && down_.empty()) {
      (problem_.method.reduce == Reduce::kSum ? reduce_down<false>
                                              : reduce_down<true>)(partials_, item, bins_);
    }
    if (sweep_.separable) fill_holes(item, float(problem_.method.fill), bins_);
    with_element(unit_.job.output_type, [&](auto tag) HWY_ATTR {
      using T = decltype(tag);
      const int64_t at = unit_.output_at(item) + int64_t(first) * problem_.bins();
      const Cells<T> output{static_cast<T*>(unit_.job.output) + at, problem_.bins(), 1, channels};
      const int width = problem_.output.width;
      if (item.rows * item.columns == problem_.bins() &&
          problem_.output_at(problem_.boxes, 0) >= kStreamedElements) {
        scatter<false>(bins_, problem_.bins(),
                       Cells<T>{reinterpret_cast<T*>(planes_), problem_.bins(), 1, channels});
        return stream(reinterpret_cast<const char*>(planes_),
                      sizeof(T) * size_t(channels * problem_.bins()),
                      reinterpret_cast<char*>(output.data));
      }
      if (item.columns == width) return scatter<false>(bins_, item.rows * width, output);
      for (int i = 0; i < item.rows; ++i) {
        scatter<false>(bins_ + i * item.columns * kBlock, item.columns, output.from(i * width));
      }
    });
  }

  const Unit& unit_;
  const Sweep& sweep_;
  const Problem& problem_;
  const View& view_;
  float *bins_, *planes_, *partials_, *ring_;
  std::vector<int64_t> down_, across_;  // for reduce_grouped, and else empty
};

}  // namespace

void forward(const Unit& unit, Slices& slices) {
  with_element(unit.job.problem.type,
               [&](auto tag) HWY_ATTR { Forward(unit).run<decltype(tag)>(slices); });
}

}  // namespace roideploy::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::cpu {

HWY_EXPORT(forward);
void simd_forward(const Unit& unit, Slices& slices) { HWY_DYNAMIC_DISPATCH(forward)(unit, slices); }

}  // namespace roideploy::cpu
#endif
