#include "ops/attention/cpu/simd.h"

#include <hwy/cache_control.h>

#include "ops/attention/sample.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/cpu/simd.cc"
#include <hwy/foreach_target.h>

#include "cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roideploy::attention::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;
using IndexTag = hn::RebindToSigned<Tag>;

// Each point of a query reads a square of cells that lies on its level, even if the point does not.
struct Squares {
  int32_t* first;  // the element of its top left cell
  float* weights[kCorners];
};

template <class T>
HWY_INLINE void prefetch(const T* first, int64_t count) {
  for (int64_t at = 0; at < count; at += 64 / int64_t(sizeof(T))) hwy::Prefetch(first + at);
  hwy::Prefetch(first + count - 1);
}

struct Span {
  Vector first, near, far;  // a cell, its weight, and the weight of the next
};

HWY_INLINE Span span_along(Vector location, Vector side) {
  const Tag d;
  const Vector one = hn::Set(d, 1.0f), zero = hn::Zero(d);
  // Beyond these limits every weight is 0, and NaN goes to the first.
  const Vector exact = hn::Sub(hn::Mul(location, side), hn::Set(d, 0.5f));
  const Vector at = hn::Min(keep_greater(exact, hn::Neg(one)), side);
  const Vector inside = hn::Max(hn::Min(at, hn::Sub(side, hn::Set(d, 2.0f))), zero);
  const Vector first = hn::ConvertTo(d, hn::ConvertInRangeTo(IndexTag(), inside));
  const Vector past = hn::Sub(at, first);
  const Vector far = hn::Max(hn::Min(past, hn::Sub(hn::Set(d, 2.0f), past)), zero);
  return {first, hn::Max(hn::Sub(one, hn::Abs(past)), zero),
          hn::IfThenElseZero(hn::Gt(side, one), far)};
}

template <class T>
HWY_INLINE void place(const PointTable& table, const float* locations, const T* weights,
                      int64_t points, const Squares& squares) {
  const Tag d;
  const IndexTag di;
  for (int64_t at = 0; at < points; at += kLanes) {
    const int count = int(std::min<int64_t>(kLanes, points - at));
    const Vector lower = load(locations + 2 * at, std::min(2 * count, kLanes));
    const Vector upper =
        2 * count > kLanes ? load(locations + 2 * at + kLanes, 2 * count - kLanes) : hn::Zero(d);
    const Span x = span_along(hn::ConcatEven(d, upper, lower), hn::LoadU(d, &table.width[at]));
    const Span y = span_along(hn::ConcatOdd(d, upper, lower), hn::LoadU(d, &table.height[at]));
    const auto column =
        hn::Mul(hn::ConvertInRangeTo(di, x.first), hn::LoadU(di, &table.across[at]));
    const auto row = hn::Mul(hn::ConvertInRangeTo(di, y.first), hn::LoadU(di, &table.down[at]));
    hn::StoreU(hn::Add(hn::LoadU(di, &table.first[at]), hn::Add(column, row)), di,
               squares.first + at);
    const Vector attention = load(weights + at, count);
    const Vector upper_row = hn::Mul(attention, y.near), lower_row = hn::Mul(attention, y.far);
    hn::StoreU(hn::Mul(upper_row, x.near), d, squares.weights[0] + at);
    hn::StoreU(hn::Mul(upper_row, x.far), d, squares.weights[1] + at);
    hn::StoreU(hn::Mul(lower_row, x.near), d, squares.weights[2] + at);
    hn::StoreU(hn::Mul(lower_row, x.far), d, squares.weights[3] + at);
  }
}

// Sums one head's points in `kVectors` vectors of channels, the last of which has `last` lanes.
// Returns whether all the sums are finite.
template <int kVectors, bool kIsWhole, class T>
HWY_INLINE bool blend(const Problem& problem, const PointTable& table, const Squares& squares,
                      const T* value, int last, T* output) {
  const Tag d;
  const auto lanes = [last](int n) { return kIsWhole || n + 1 < kVectors ? kLanes : last; };
  Vector sums[2][kVectors];  // of the upper corners and the lower, which need not wait for another
  for (int n = 0; n < 2 * kVectors; ++n) sums[n / kVectors][n % kVectors] = hn::Zero(d);
  for (int64_t level = 0, point = 0; level < problem.levels(); ++level) {
    const ptrdiff_t across = table.across[point], down = table.down[point];
    for (const int64_t end = point + problem.points(); point < end; ++point) {
      const T* const first = value + squares.first[point];
      HWY_UNROLL(4)
      for (int corner = 0; corner < kCorners; ++corner) {
        const T* const cell = first + corner % 2 * across + corner / 2 * down;
        const Vector weight = hn::Set(d, squares.weights[corner][point]);
        HWY_UNROLL(4)
        for (int n = 0; n < kVectors; ++n) {
          Vector& sum = sums[corner / 2][n];
          sum = hn::MulAdd(weight, load(cell + n * kLanes, lanes(n)), sum);
        }
      }
    }
  }
  Vector total = hn::Zero(d);
  HWY_UNROLL(4)
  for (int n = 0; n < kVectors; ++n) {
    const Vector sum = hn::Add(sums[0][n], sums[1][n]);
    store(sum, output + n * kLanes, lanes(n));
    total = hn::Add(total, sum);
  }
  return hn::AllTrue(d, hn::IsFinite(total));
}

template <class T>
HWY_INLINE bool blend_head(const Problem& problem, const PointTable& table, const Squares& squares,
                           const T* value, T* output) {
  bool is_finite = true;
  int64_t c = 0;
  for (; c + 4 * kLanes <= problem.channels(); c += 4 * kLanes)
    is_finite &= blend<4, true>(problem, table, squares, value + c, kLanes, output + c);
  for (; c + 2 * kLanes <= problem.channels(); c += 2 * kLanes)
    is_finite &= blend<2, true>(problem, table, squares, value + c, kLanes, output + c);
  for (; c < problem.channels(); c += kLanes) {
    const int last = int(std::min<int64_t>(kLanes, problem.channels() - c));
    is_finite &= blend<1, false>(problem, table, squares, value + c, last, output + c);
  }
  return is_finite;
}

template <class T>
void attend_all(const Problem& problem, const PointTable& table, const T* cells, Row row,
                int64_t queries, T* output) {
  constexpr int64_t kAhead = 8;  // queries. A head's rows lie too far apart for the CPU to foresee
  const int64_t points = problem.levels() * problem.points(), channels = problem.channels();
  const size_t room = table.first.size();
  std::vector<int32_t> firsts(room);
  std::vector<float> shares(kCorners * room);
  const Squares squares{firsts.data(),
                        {&shares[0], &shares[room], &shares[2 * room], &shares[3 * room]}};
  const auto* const locations = static_cast<const float*>(problem.locations.data);
  const auto* const weights = static_cast<const T*>(problem.weights.data);
  for (const int64_t end = row.query + queries; row.query < end; ++row.query) {
    const int64_t index = problem.index_of(row);
    if (const int64_t later = index + kAhead * problem.heads(); later < problem.rows()) {
      prefetch(locations + 2 * later * points, 2 * points);
      prefetch(weights + later * points, points);
      prefetch(output + later * channels, channels);
    }
    place(table, locations + 2 * index * points, weights + index * points, points, squares);
    T* const sums = output + index * channels;
    if (blend_head(problem, table, squares, cells, sums)) continue;
    // A cell that a point does not reach may have spoilt the sum, in spite of its weight of 0.
    for (int64_t c = 0; c < channels; ++c) sums[c] = attend<T>(problem, row, c);
  }
}

template <class T>
HWY_INLINE void differentiate_point(const Problem& problem, Row row, Level level, int64_t index,
                                    int64_t point, const T* incoming, const Gradients& gradients) {
  const Tag d;
  const Sample<T> sample(problem, row, level, index, point);
  float products[kCorners] = {};
  for (int n = 0; n < kCorners; ++n) {
    if (!sample.counts(n)) continue;
    const T* const values = cell_in<const T>(problem.value, row, sample.cell(n));
    float* const target =
        gradients.value.data ? cell_in<float>(gradients.value, row, sample.cell(n)) : nullptr;
    const Vector weight = hn::Set(d, sample.weight(n));
    Vector product = hn::Zero(d);
    for (int64_t c = 0; c < problem.channels(); c += kLanes) {
      const int count = int(std::min<int64_t>(kLanes, problem.channels() - c));
      const Vector slope = load(incoming + c, count);
      product = hn::MulAdd(slope, load(values + c, count), product);
      if (target) store(hn::MulAdd(weight, slope, load(target + c, count)), target + c, count);
    }
    products[n] = hn::ReduceSum(d, product);
  }
  sample.add_gradients(gradients, row, index, point, products);
}

}  // namespace

void attend_queries(const Problem& problem, const PointTable& table, const void* cells, Row first,
                    int64_t queries, void* output) {
  with_element(problem.value.type, [&](auto tag) HWY_ATTR {
    using T = decltype(tag);
    attend_all(problem, table, static_cast<const T*>(cells), first, queries,
               static_cast<T*>(output));
  });
}

void differentiate_level(const Problem& problem, Row first, int64_t queries, Level level,
                         int64_t index, const void* incoming, const Gradients& gradients) {
  with_element(problem.value.type, [&](auto tag) HWY_ATTR {
    for (Row row = first; row.query < first.query + queries; ++row.query) {
      const auto* const own =
          static_cast<const decltype(tag)*>(incoming) + problem.index_of(row) * problem.channels();
      for (int64_t point = 0; point < problem.points(); ++point)
        differentiate_point(problem, row, level, index, point, own, gradients);
    }
  });
}

}  // namespace roideploy::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roideploy::attention {

HWY_EXPORT(attend_queries);
void attend_queries(const Problem& problem, const PointTable& table, const void* cells, Row first,
                    int64_t queries, void* output) {
  HWY_DYNAMIC_DISPATCH(attend_queries)(problem, table, cells, first, queries, output);
}

HWY_EXPORT(differentiate_level);
void differentiate_level(const Problem& problem, Row first, int64_t queries, Level level,
                         int64_t index, const void* incoming, const Gradients& gradients) {
  HWY_DYNAMIC_DISPATCH(differentiate_level)
  (problem, first, queries, level, index, incoming, gradients);
}

}  // namespace roideploy::attention
#endif
