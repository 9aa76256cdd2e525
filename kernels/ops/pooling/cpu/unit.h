// A unit of work: one sweep over a few blocks of channels, cut into slices that threads claim.
#pragma once

#include <atomic>

#include "cpu/interrupt.h"
#include "ops/pooling/cpu/plan.h"

namespace roideploy::cpu {

// A thread starts at one slice and carries on through the next ones until it meets one that is
// taken. So a lone thread fills its ring once, and many threads still share a single unit.
class Slices {
 public:
  static constexpr int kMaxCount = 64;

  Slices(const Sweep& sweep, std::atomic<uint64_t>& claimed, int first, int count)
      : items_(sweep.items), claimed_(claimed), next_(first), count_(count) {}

  bool available() const { return !(claimed_.load(std::memory_order_relaxed) >> next_ & 1); }

  // The next item for this thread, or null.
  const Item* next() {
    while (at_ == end_) {
      if (next_ == count_ || claimed_.fetch_or(uint64_t(1) << next_) >> next_ & 1) return nullptr;
      at_ = items_.size() * size_t(next_) / size_t(count_);
      end_ = items_.size() * size_t(++next_) / size_t(count_);
    }
    return &items_[at_++];
  }

 private:
  const std::vector<Item>& items_;
  std::atomic<uint64_t>& claimed_;
  int next_, count_;
  size_t at_ = 0, end_ = 0;
};

struct Unit {
  const Job& job;
  const Sweep& sweep;
  int channel, channels;  // of the output; more than kBlock only from Source::kPixels
  Interrupt& interrupt;

  // Where the first channel starts in a tensor like the features, and how far apart the next are.
  int64_t offset(const View& view, int group) const {
    return sweep.image * view.image +
           (int64_t(channel) * job.problem.groups() + group) * view.channel;
  }
  int64_t offset(const View& view) const {
    return offset(view, sweep.group_row * job.problem.method.groups.width + sweep.group_column);
  }
  int64_t step(const View& view) const { return view.channel * job.problem.groups(); }

  // Where an item's first bin lies in the output, in the first channel.
  int64_t output_at(const Item& item) const {
    return job.problem.output_at(item.box, channel) + item.row * job.problem.output.width +
           item.column;
  }
};

using Executor = void (*)(const Unit& unit, Slices& slices);

// For the instruction set in use.
void simd_forward(const Unit& unit, Slices& slices);
void simd_backward(const Unit& unit, Slices& slices);

// For Source::kDirect: float64, and boxes with too many taps to list.
void direct_forward(const Unit& unit, Slices& slices);
void direct_backward(const Unit& unit, Slices& slices);

}  // namespace roideploy::cpu
