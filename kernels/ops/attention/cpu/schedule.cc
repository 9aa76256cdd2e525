// Checks the levels, and shares the work of MultiScaleDeformableAttention among threads.
#include <hwy/cache_control.h>

#include <memory>

#include "core/error.h"
#include "core/tensor.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "ops/attention/cpu/simd.h"
#include "ops/attention/executors.h"
#include "ops/attention/sample.h"

namespace roideploy::cpu {
namespace {

using namespace attention;

constexpr int64_t kQueriesOfTask = 256;       // neighbours, which read much the same cells
constexpr int64_t kPointsThatRepayACopy = 2;  // for each cell
constexpr int64_t kLargestCopy = 1 << 22;     // elements

std::vector<Level> checked_levels(const Problem& problem) {
  std::vector<Level> levels;
  double cells = 0;
  for (int64_t n = 0; n < problem.levels(); ++n) {
    const int height = problem.side(n, 0), width = problem.side(n, 1);
    if (lesser(height, width) < 1 || greater(height, width) > kMaxSide) {
      refuse("level ", n, " of spatial_shapes is ", height, " by ", width,
             ", but each side must be from 1 to ", kMaxSide);
    }
    levels.push_back(problem.level_after(n ? levels.back() : Level{}, n));
    cells += double(height) * width;
  }
  if (cells != double(problem.cells())) {
    refuse("the levels of spatial_shapes have ", int64_t(lesser(cells, 0x1p62)),
           " cells, but value has ", problem.cells());
  }
  return levels;
}

double cycles_of(const Problem& problem, int64_t heads) {
  return double(heads * problem.queries()) * double(problem.levels() * problem.points()) *
         (4 + double(problem.channels()) / 4);
}

bool has_adjacent_channels(const Tensor& like_value) {
  return like_value.type != ROIDEPLOY_FLOAT64 &&
         (like_value.strides[3] == 1 || like_value.shape[3] == 1);
}

bool suits_simd(const Problem& problem) {
  const double step = double(greater(problem.value.strides[1], problem.channels()));
  return has_adjacent_channels(problem.value) && double(problem.cells()) * step < 0x1p31 &&
         !is_empty(problem.weights) && is_dense(problem.locations) && is_dense(problem.weights);
}

// `step` is the number of elements from one cell to the next.
PointTable point_table(const Problem& problem, const std::vector<Level>& levels, int64_t step) {
  const int64_t points = problem.levels() * problem.points();
  PointTable table;
  for (int64_t n = 0; n < divide_up<int64_t>(points, kBlock) * kBlock; ++n) {
    const Level level = levels[size_t(n % points / problem.points())];
    table.width.push_back(float(level.width));
    table.height.push_back(float(level.height));
    table.first.push_back(int32_t(level.start * step));
    table.across.push_back(level.width > 1 ? int32_t(step) : 0);
    table.down.push_back(level.height > 1 ? int32_t(level.width * step) : 0);
  }
  return table;
}

template <class T>
void attend_directly(const Problem& problem, Row first, int64_t queries, T* output) {
  using R = Real<T>;
  std::vector<R> sums(size_t(problem.channels()));
  for (Row row = first; row.query < first.query + queries; ++row.query) {
    std::fill(sums.begin(), sums.end(), R(0));
    for_each_corner<T>(problem, row, [&](int64_t cell, R weight) {
      const T* const values = cell_in<const T>(problem.value, row, cell);
      for (int64_t c = 0; c < problem.channels(); ++c)
        sums[size_t(c)] += weight * convert<R>(values[c * problem.value.strides[3]]);
    });
    T* const own = output + problem.index_of(row) * problem.channels();
    std::transform(sums.begin(), sums.end(), own, convert<T, R>);
  }
}

// Calls fn(first, queries) for each task of so many heads from `head` on, counted through the
// images.
template <class Fn>
void for_each_task(const Problem& problem, int64_t head, int64_t heads,
                   const RoideployContext& context, const Fn& fn) {
  const int64_t tasks = divide_up(problem.queries(), kQueriesOfTask);
  parallel(context, size_t(heads * tasks), cycles_of(problem, heads), [&](size_t task) {
    const int64_t own = head + int64_t(task) / tasks,
                  query = int64_t(task) % tasks * kQueriesOfTask;
    fn(Row{own / problem.heads(), query, own % problem.heads()},
       lesser(kQueriesOfTask, problem.queries() - query));
  });
}

// Between the other heads, one head's cells fall into few of the cache's sets. So where each cell
// is read many times, the heads are copied out in turn.
template <class T>
void attend_to_copies(const Problem& problem, const std::vector<Level>& levels, T* output,
                      const RoideployContext& context) {
  constexpr int64_t kCellsOfTask = 1024;
  const int64_t channels = problem.channels(), cells = problem.cells();
  const PointTable table = point_table(problem, levels, channels);
  // Not the thread's scratch, which an interrupt's check may use between two tasks.
  struct alignas(64) CacheLine {
    T values[64 / sizeof(T)];
  };
  const size_t lines = size_t(cells * channels) * sizeof(T) / sizeof(CacheLine) + 1;
  const std::unique_ptr<CacheLine[]> memory(new CacheLine[lines]);
  T* const copy = reinterpret_cast<T*>(memory.get());
  for (int64_t head = 0; head < problem.images() * problem.heads(); ++head) {
    const Row row{head / problem.heads(), 0, head % problem.heads()};
    const auto copy_cells = [&](size_t task) {
      const int64_t first = int64_t(task) * kCellsOfTask;
      for (int64_t cell = first; cell < lesser(first + kCellsOfTask, cells); ++cell) {
        hwy::Prefetch(cell_in<const T>(problem.value, row, lesser(cell + 16, cells - 1)));
        std::copy_n(cell_in<const T>(problem.value, row, cell), channels, copy + cell * channels);
      }
    };
    parallel(context, size_t(divide_up(cells, kCellsOfTask)), double(cells * channels), copy_cells);
    for_each_task(problem, head, 1, context, [&](Row first, int64_t queries) {
      attend_queries(problem, table, copy, first, queries, output);
    });
  }
}

template <class T>
void attend_to_all(const Problem& problem, T* output, const RoideployContext& context) {
  const std::vector<Level> levels = checked_levels(problem);
  const bool is_simd = suits_simd(problem);
  const int64_t points = problem.queries() * problem.levels() * problem.points();
  if (is_simd && problem.heads() > 1 && points >= kPointsThatRepayACopy * problem.cells() &&
      problem.cells() * problem.channels() <= kLargestCopy)
    return attend_to_copies(problem, levels, output, context);
  const PointTable table =
      is_simd ? point_table(problem, levels, problem.value.strides[1]) : PointTable{};
  const int64_t heads = problem.images() * problem.heads();
  for_each_task(problem, 0, heads, context, [&](Row first, int64_t queries) {
    if (!is_simd) return attend_directly(problem, first, queries, output);
    attend_queries(problem, table, cell_in<T>(problem.value, first, 0), first, queries, output);
  });
}

template <class T>
void differentiate_directly(const Problem& problem, Row first, int64_t queries, Level level,
                            int64_t index, const T* incoming, const Gradients& gradients) {
  using R = Real<T>;
  for (Row row = first; row.query < first.query + queries; ++row.query) {
    const T* const own = incoming + problem.index_of(row) * problem.channels();
    for (int64_t point = 0; point < problem.points(); ++point)
      differentiate(problem, row, level, index, point, own, gradients);
    if (!gradients.value.data) continue;
    for_each_corner<T>(problem, row, level, index, [&](int64_t cell, R weight) {
      R* const target = cell_in<R>(gradients.value, row, cell);
      for (int64_t c = 0; c < problem.channels(); ++c)
        target[c * gradients.value.strides[3]] += weight * convert<R>(own[c]);
    });
  }
}

}  // namespace

void attention_forward(const Problem& problem, void* output, const RoideployContext& context) {
  with_type(problem.value.type, [&](auto tag) {
    attend_to_all(problem, static_cast<decltype(tag)*>(output), context);
  });
}

// A task owns one head of one image, so each cell is summed in the same order by any threads.
void attention_backward(const Problem& problem, const void* incoming, const Gradients& gradients,
                        const RoideployContext& context) {
  const std::vector<Level> levels = checked_levels(problem);
  const bool is_simd = has_adjacent_channels(problem.value) &&
                       (!gradients.value.data || has_adjacent_channels(gradients.value));
  const auto of_head = [&](size_t task, Interrupt& interrupt) {
    Row first{int64_t(task) / problem.heads(), 0, int64_t(task) % problem.heads()};
    for (; first.query < problem.queries(); first.query += kQueriesOfTask) {
      interrupt.poll();
      const int64_t queries = lesser(kQueriesOfTask, problem.queries() - first.query);
      for (int64_t index = 0; index < problem.levels(); ++index) {
        const Level level = levels[size_t(index)];
        if (is_simd) {
          differentiate_level(problem, first, queries, level, index, incoming, gradients);
          continue;
        }
        with_type(problem.value.type, [&](auto tag) {
          differentiate_directly(problem, first, queries, level, index,
                                 static_cast<const decltype(tag)*>(incoming), gradients);
        });
      }
    }
  };
  const int64_t heads = problem.images() * problem.heads();
  parallel(context, size_t(heads), 4 * cycles_of(problem, heads), of_head);
}

}  // namespace roideploy::cpu
