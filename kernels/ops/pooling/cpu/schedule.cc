#include "ops/pooling/cpu/schedule.h"

#include <cstring>
#include <tuple>

#include "cpu/parallel.h"
#include "ops/pooling/cpu/unit.h"
#include "ops/pooling/cpu/windows.h"

namespace roideploy::cpu {
namespace {

constexpr double kWaveTaps = 1 << 19;
constexpr double kMaxTasks = 512;  // enough to keep 64 threads evenly busy

// A box, with what decides its sweep.
struct Entry {
  int32_t level, image;
  bool direct;
  float middle, taps;
  int32_t box;

  auto sweep_key() const { return std::tie(level, image, direct); }
};

template <class R>
void survey(const Job& job, std::vector<Entry>& entries, std::vector<int32_t>& zeros) {
  entries.reserve(size_t(job.problem.boxes));
  for (int box = 0; box < job.problem.boxes; ++box) {
    const Region<R> region = job.problem.region<R>(box);
    if (region.state != State::kPooled) {
      zeros.push_back(box);
      continue;
    }
    // Even a box with no taps is planned as an item for each row of bins.
    Entry entry{region.level, region.image, true, 0, float(6 * job.problem.output.height), box};
    if constexpr (std::is_same_v<R, float>) {
      entry.middle = region.frame.y + region.y.start + region.y.length / 2;
      const double taps = estimate_taps(job, region);
      entry.direct = taps > kWaveTaps;
      if (!entry.direct) entry.taps = float(taps);
    }
    if (entry.direct)
      entry.taps *= float(job.problem.classes) * float(job.problem.method.groups.width);
    entries.push_back(entry);
  }
}

void write_zeros(const Job& job, const std::vector<int32_t>& boxes,
                 const RoideployContext& context) {
  size_t bytes = 0;
  with_type(job.output_type,
            [&](auto tag) { bytes = sizeof tag * size_t(job.problem.output_at(1, 0)); });
  parallel(context, boxes.size(), double(bytes) * double(boxes.size()) / 8, [&](size_t n) {
    std::memset(static_cast<char*>(job.output) + size_t(boxes[n]) * bytes, 0, bytes);
  });
}

// Sweeps that are planned together and then run together.
class Wave {
 public:
  Wave(const Job& job, const RoideployContext& context) : job_(job), context_(context) {}

  // Adds the sweeps of boxes that share a level and an image.
  void add(const Entry& first, const Box* boxes, int count, double taps) {
    // Two sweeps must not add to the same gradient at once.
    const bool clash = job_.gradients && !sweeps_.empty() && sweeps_.back().level == first.level &&
                       sweeps_.back().image == first.image;
    if (clash || taps_ + taps > kWaveTaps) run();
    taps_ += taps;
    const Size grid = sweep_groups(job_), output = job_.problem.output;
    const double share = taps / job_.problem.classes / (grid.height * grid.width);
    const auto has_bins = [](int cell, int cells, int bins) {
      return first_bin(cell, cells, bins) < first_bin(cell + 1, cells, bins);
    };
    for (int klass = 0; klass < job_.problem.classes; ++klass) {
      for (int i = 0; i < grid.height; ++i) {
        for (int j = 0; j < grid.width && has_bins(i, grid.height, output.height); ++j) {
          if (!has_bins(j, grid.width, output.width)) continue;
          sweeps_.push_back(
              {first.level, first.image, klass, i, j, boxes, count, share, first.direct});
        }
      }
    }
  }

  void run() {
    plan(job_, sweeps_, context_);
    execute();
    sweeps_.clear();
    taps_ = 0;
  }

 private:
  struct Task {
    const Sweep* sweep;
    int channel, channels, slice_bits;
  };

  // The units, greatest first, each cut into about as many slices as its share of the work asks.
  std::vector<Task> list_tasks(double cycles) const {
    const int channels = job_.problem.class_channels();
    const double slice_cycles = std::max(kMinThreadCycles, cycles / kMaxTasks);
    std::vector<const Sweep*> order;
    for (const Sweep& sweep : sweeps_) order.push_back(&sweep);
    // Neighbouring groups write to the same cache lines, so their sweeps stay in order.
    if (job_.problem.groups() == 1 || is_separable(job_)) {
      std::sort(order.begin(), order.end(), [](auto* a, auto* b) { return a->cycles > b->cycles; });
    }
    std::vector<Task> tasks;
    for (const Sweep* sweep : order) {
      const double unit_cycles =
          sweep->cycles * std::min(sweep->channels, channels) / std::min(kBlock, channels);
      const double max_slices = std::min({unit_cycles / slice_cycles, double(sweep->items.size()),
                                          job_.gradients ? 1.0 : Slices::kMaxCount});
      int bits = 0;
      while (2 << bits <= max_slices) ++bits;
      for (int64_t c = 0; c < channels; c += sweep->channels) {
        tasks.push_back({sweep, sweep->klass * channels + int(c),
                         int(std::min<int64_t>(sweep->channels, channels - c)), bits});
      }
    }
    return tasks;
  }

  // Round 0 starts every unit at its beginning. Threads that run out of those start units at their
  // middle, then at their quarters, and so on.
  void execute() const {
    double cycles = 0;
    for (const Sweep& sweep : sweeps_) cycles += sweep.cycles;
    cycles *= divide_up(job_.problem.class_channels(), kBlock);
    const std::vector<Task> tasks = list_tasks(cycles);
    std::vector<std::atomic<uint64_t>> claimed(tasks.size());
    int max_bits = 0;
    for (const Task& task : tasks) max_bits = std::max(max_bits, task.slice_bits);

    const Executor simd = job_.gradients ? simd_backward : simd_forward;
    const Executor direct = job_.gradients ? direct_backward : direct_forward;
    parallel(context_, tasks.size() << max_bits, cycles, [&](size_t n, Interrupt& interrupt) {
      const size_t round = n / tasks.size(), index = n % tasks.size();
      const Task& task = tasks[index];
      if (round >> task.slice_bits) return;
      int first = 0;
      for (int bit = 0; bit < task.slice_bits; ++bit) first = first << 1 | int(round >> bit & 1);
      Slices slices(*task.sweep, claimed[index], first, 1 << task.slice_bits);
      if (!slices.available()) return;
      const Unit unit{job_, *task.sweep, task.channel, task.channels, interrupt};
      (task.sweep->source == Source::kDirect ? direct : simd)(unit, slices);
    });
  }

  const Job& job_;
  const RoideployContext& context_;
  std::vector<Sweep> sweeps_;
  double taps_ = 0;
};

}  // namespace

void run(const Job& job, const RoideployContext& context) {
  std::vector<Entry> entries;
  std::vector<int32_t> zeros;
  (job.problem.type == ROIDEPLOY_FLOAT64 ? survey<double> : survey<float>)(job, entries, zeros);
  if (!job.gradients) write_zeros(job, zeros, context);

  // From top to bottom, so that a sweep of some of an image's boxes covers a band of it.
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.level, a.image, a.direct, a.middle, a.box) <
           std::tie(b.level, b.image, b.direct, b.middle, b.box);
  });
  std::vector<Box> boxes(entries.size());
  std::transform(entries.begin(), entries.end(), boxes.begin(),
                 [](const Entry& e) { return Box{e.box, e.taps}; });
  if (suits_windows(job)) return pool_by_windows(job, boxes, context);

  // With few channels, planning is most of the work, and is fastest in sweeps that stay cached.
  const size_t groups = is_separable(job) ? 1 : size_t(job.problem.groups());
  const size_t planes = size_t(job.problem.channels) * groups;
  const size_t max_boxes =
      job.gradients ? entries.size() : std::clamp<size_t>(4 * planes, 128, 1024);
  Wave wave(job, context);
  for (size_t begin = 0, end = 0; begin < entries.size(); begin = end) {
    double taps = 0;
    do {
      taps += entries[end++].taps;
    } while (end < entries.size() && end - begin < max_boxes &&
             entries[end].sweep_key() == entries[begin].sweep_key() &&
             taps + entries[end].taps <= kWaveTaps);
    wave.add(entries[begin], &boxes[begin], int(end - begin), taps);
  }
  wave.run();
}

}  // namespace roideploy::cpu
