// The scalar executors. They work out each bin's taps anew for each block, and need no scratch.
#include <array>

#include "ops/pooling/cpu/unit.h"

namespace roideploy::cpu {
namespace {

template <class T>
class Direct {
  using R = Real<T>;
  using Reducers = std::array<Reducer<R>, kBlock>;

 public:
  explicit Direct(const Unit& unit) : unit_(unit), problem_(unit.job.problem) {}

  void forward(Slices& slices) const {
    for_each_bin(slices, [&](const Region<R>& region, const Bin<R>& bin, int group, int64_t at) {
      const Reducers reducers = reduce(region, bin, group);
      for (int c = 0; c < unit_.channels; ++c, at += problem_.bins()) {
        if (unit_.job.output_type == problem_.type) {
          static_cast<T*>(unit_.job.output)[at] = convert<T>(reducers[c].value);
        } else {
          static_cast<R*>(unit_.job.output)[at] = reducers[c].value;
        }
      }
    });
  }

  void backward(Slices& slices) const {
    const Reduce kind = problem_.method.reduce;
    const View& view = unit_.job.gradients->levels[unit_.sweep.level];
    const int64_t step = unit_.step(view);
    for_each_bin(slices, [&](const Region<R>& region, const Bin<R>& bin, int group, int64_t at) {
      const Reducers reducers = kind == Reduce::kSum ? Reducers{} : reduce(region, bin, group);
      R incoming[kBlock];
      for (int c = 0; c < unit_.channels; ++c, at += problem_.bins()) {
        incoming[c] = convert<R>(static_cast<const T*>(unit_.job.output)[at]);
      }
      R* const gradient = static_cast<R*>(view.data) + unit_.offset(view, group);
      int64_t index = 0;
      for_each_tap(problem_, region, bin, Slope::kNone, [&](int y, int x, R weight) {
        R* const cell = gradient + y * view.row + x * view.column;
        for (int c = 0; c < unit_.channels; ++c) {
          if (reducers[c].counts(kind, index))
            cell[c * step] += derivative(kind, weight) * incoming[c];
        }
        ++index;
      });
    });
  }

 private:
  template <class Fn>
  void for_each_bin(Slices& slices, const Fn& fn) const {
    while (const Item* item = slices.next()) {
      const Region<R> region = problem_.region<R>(item->box);
      for (int i = 0; i < item->rows; ++i) {
        for (int j = 0; j < item->columns; ++j) {
          unit_.interrupt.poll();
          fn(region,
             problem_.bin(region, item->box, unit_.sweep.klass, item->row + i, item->column + j),
             problem_.group(item->row + i, item->column + j),
             unit_.output_at(*item) + i * problem_.output.width + j);
        }
      }
    }
  }

  Reducers reduce(const Region<R>& region, const Bin<R>& bin, int group) const {
    const View& view = problem_.levels[unit_.sweep.level];
    const T* const features = static_cast<const T*>(view.data) + unit_.offset(view, group);
    const int64_t step = unit_.step(view);
    const Reduce kind = problem_.method.reduce;
    Reducers reducers;
    reducers.fill({bin.initial});
    int64_t index = 0;
    for_each_tap(problem_, region, bin, unit_.job.slope, [&](int y, int x, R weight) {
      const T* const cell = features + y * view.row + x * view.column;
      for (int c = 0; c < unit_.channels; ++c) {
        reducers[c].add(kind, index, weight, convert<R>(cell[c * step]));
      }
      ++index;
    });
    return reducers;
  }

  const Unit& unit_;
  const Problem& problem_;
};

}  // namespace

void direct_forward(const Unit& unit, Slices& slices) {
  with_type(unit.job.problem.type, [&](auto tag) { Direct<decltype(tag)>(unit).forward(slices); });
}

void direct_backward(const Unit& unit, Slices& slices) {
  with_type(unit.job.problem.type, [&](auto tag) { Direct<decltype(tag)>(unit).backward(slices); });
}

}  // namespace roideploy::cpu
