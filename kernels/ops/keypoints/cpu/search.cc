// The CPU executor of FindKeypoints. A thread takes one box, and bounds a vector of gaps at a time.
#include <vector>

#include "core/error.h"
#include "cpu/parallel.h"
#include "ops/keypoints/executors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/keypoints/cpu/search.cc"
#include <hwy/foreach_target.h>

#include "cpu/vector-inl.h"

// After the header that brings Highway in.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace roideploy::keypoints::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

constexpr int kMargin = 2;  // cells that a patch may reach beyond the map

// The most by which the outer two of four cells can lift a pixel above the inner two.
HWY_INLINE Vector overshoot(Vector third_over_first, Vector second_over_fourth) {
  const Vector zero = hn::Zero(Tag());
  return hn::Mul(hn::Add(hn::Max(third_over_first, zero), hn::Max(second_over_fourth, zero)),
                 hn::Set(Tag(), kOuterWeight));
}

class Searcher {
 public:
  Searcher(const Axis& y, const Axis& x)
      : y_(y),
        x_(x),
        stride_(size_t(divide_up(x.cells + 2 * kMargin, kLanes) + 1) * kLanes),
        cells_(size_t(y.cells + 2 * kMargin) * stride_),
        highs_(stride_),
        lows_(stride_) {
    for (int cell = -1; cell < y.cells; ++cell) rows_.push_back(y.gap(cell));
    for (int cell = -1; cell < x.cells; ++cell) columns_.push_back(x.gap(cell));
  }

  // Copies a map, with its edges repeated. Says whether all its cells can be searched.
  template <class T>
  bool read(const T* map, int64_t row_step, int64_t step) {
    const int width = x_.cells;
    for (int y = -kMargin; y < y_.cells + kMargin; ++y) {
      const T* const from = map + clamp(y, 0, y_.cells - 1) * row_step;
      float* const to = row(y);
      int x = 0;
      for (; step == 1 && x + kLanes <= width; x += kLanes) store(load(from + x), to + x);
      for (; x < width; ++x) to[x] = convert<float>(from[x * step]);
      std::fill_n(to - kMargin, kMargin, to[0]);
      std::fill_n(to + width, kLanes, to[width - 1]);
    }
    return survey();
  }

  Peak search(cpu::Interrupt& interrupt) {
    const auto cell = [this](int y, int x) { return row(y)[x]; };
    Peak peak = first_peak(cell, y_, x_, highest_cell_);
    // The peak most often lies beside the highest cell, and a high one spares the other gaps.
    for (int n = 0; n < 4; ++n) {
      const Gap rows = rows_[size_t(highest_cell_.y + n / 2)];
      const Gap columns = columns_[size_t(highest_cell_.x + n % 2)];
      Patch(cell, rows.cell, columns.cell).search(y_, rows, x_, columns, peak);
    }
    for (const Gap rows : rows_) {
      if (rows.is_empty()) continue;
      bound_columns(rows.cell);
      for (size_t first = 0; first < columns_.size(); first += kLanes) {
        const Vector least = hn::Set(Tag(), peak.height - magnitude_ * kRoundingShare);
        uint64_t open = hn::BitsFromMask(Tag(), hn::Ge(bound_gaps(first), least));
        for (; open; open &= open - 1) {
          const size_t gap = first + hwy::Num0BitsBelowLS1Bit_Nonzero64(open);
          if (gap >= columns_.size()) break;
          interrupt.poll();
          Patch(cell, rows.cell, columns_[gap].cell).search(y_, rows, x_, columns_[gap], peak);
        }
      }
    }
    return peak;
  }

  // Of exp(cell - height). It is summed relative to the highest cell, beside which the clamped
  // terms vanish, even where the peak overshoots that cell by far.
  float total(float height) {
    const Vector highest = hn::Set(Tag(), highest_cell_.height), vanishing = hn::Set(Tag(), -80.0f);
    Vector sums = hn::Zero(Tag());
    for (int x = 0; x < x_.cells; x += kLanes) {
      Vector column = hn::Zero(Tag());
      for (int y = 0; y < y_.cells; ++y) {
        const Vector power = hn::Sub(load(row(y) + x), highest);
        column = hn::Add(column, hn::Exp(Tag(), hn::Clamp(power, vanishing, hn::Zero(Tag()))));
      }
      sums = hn::Add(sums, hn::IfThenElseZero(hn::FirstN(Tag(), size_t(x_.cells - x)), column));
    }
    return float(hn::ReduceSum(Tag(), sums) * std::exp(double(highest_cell_.height) - height));
  }

 private:
  float* row(int y) { return &cells_[size_t(y + kMargin) * stride_ + kMargin]; }

  bool survey() {
    Vector magnitudes = hn::Zero(Tag());
    auto spoilt = hn::MaskFalse(Tag());
    highest_cell_ = no_peak();
    for (int y = 0; y < y_.cells; ++y) {
      Vector highest = load(row(y));
      for (int x = 0; x < x_.cells; x += kLanes) {
        const Vector heights = load(row(y) + x);
        highest = hn::Max(highest, heights);
        magnitudes = hn::Max(magnitudes, hn::Abs(heights));
        spoilt = hn::Or(spoilt, hn::IsNaN(heights));
      }
      highest_cell_.offer({hn::ReduceMax(Tag(), highest), y, 0});
    }
    magnitude_ = hn::ReduceMax(Tag(), magnitudes);
    if (!hn::AllFalse(Tag(), spoilt) || magnitude_ > kGreatestHeight) return false;
    const float* const cells = row(highest_cell_.y);
    highest_cell_.x = int(std::find(cells, cells + x_.cells, highest_cell_.height) - cells);
    return true;
  }

  // For each column, the range of what lies between the rows `top` and `top + 1`.
  void bound_columns(int top) {
    const size_t stride = stride_;
    const float* const cells = row(top - 1) - kMargin;
    float *const highs = highs_.data(), *const lows = lows_.data();
    for (size_t x = 0; x < stride - kLanes; x += kLanes) {
      const Vector a = load(cells + x), b = load(cells + stride + x);
      const Vector c = load(cells + 2 * stride + x), d = load(cells + 3 * stride + x);
      store(hn::Add(hn::Max(b, c), overshoot(hn::Sub(c, a), hn::Sub(b, d))), highs + x);
      store(hn::Sub(hn::Min(b, c), overshoot(hn::Sub(a, c), hn::Sub(d, b))), lows + x);
    }
  }

  HWY_INLINE Vector bound_gaps(size_t first) const {
    const Vector a = load(&lows_[first]), b = load(&highs_[first + 1]);
    const Vector c = load(&highs_[first + 2]), d = load(&lows_[first + 3]);
    return hn::Add(hn::Max(b, c), overshoot(hn::Sub(c, a), hn::Sub(b, d)));
  }

  const Axis y_, x_;
  const size_t stride_;
  std::vector<float> cells_, highs_, lows_;
  std::vector<Gap> rows_, columns_;
  Peak highest_cell_{};
  float magnitude_ = 0;
};

}  // namespace

void search_box(const Problem& problem, int64_t row, cpu::Interrupt& interrupt) {
  const Axis y = problem.axis(row, 1), x = problem.axis(row, 0);
  const RoideployTensor& maps = problem.maps;
  Searcher searcher(y, x);
  for (int64_t point = 0; point < maps.shape[1]; ++point) {
    bool is_sound = false;
    with_element(maps.type, [&](auto tag) HWY_ATTR {
      const auto* const box = static_cast<const decltype(tag)*>(maps.data) + row * maps.strides[0];
      is_sound = searcher.read(box + point * maps.strides[1], maps.strides[2], maps.strides[3]);
    });
    const Peak peak = is_sound ? searcher.search(interrupt) : Peak{NAN, 0, 0};
    problem.write(row * maps.shape[1] + point, y, x, peak,
                  is_sound ? searcher.total(peak.height) : NAN);
  }
}

}  // namespace roideploy::keypoints::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::keypoints {

HWY_EXPORT(search_box);
void search_box(const Problem& problem, int64_t row, cpu::Interrupt& interrupt) {
  HWY_DYNAMIC_DISPATCH(search_box)(problem, row, interrupt);
}

}  // namespace roideploy::keypoints

void roideploy::cpu::find_keypoints(const keypoints::Problem& problem,
                                    const RoideployContext& context) {
  using namespace keypoints;
  const int64_t* const shape = problem.maps.shape;
  std::vector<int64_t> live;
  for (int64_t row = 0; row < shape[0]; ++row) {
    const Row kind = problem.kind(row);
    if (kind == Row::kBad) {
      refuse("row ", row, " is not a finite box of at most ", kMaxPixels, " pixels");
    }
    if (kind == Row::kLive) live.push_back(row);
  }
  std::fill_n(problem.output, shape[0] * shape[1] * kColumns, 0.0f);
  const double cycles = 4.0 * double(live.size()) * double(shape[1] * shape[2] * shape[3]);
  parallel(context, live.size(), cycles,
           [&](size_t n, Interrupt& interrupt) { search_box(problem, live[n], interrupt); });
}
#endif
