#include "ops/pooling/cpu/plan.h"

#include <algorithm>
#include <limits>

#include "cpu/parallel.h"
#include "ops/pooling/cpu/listing.h"

namespace roideploy::cpu {
namespace {

// Rough costs in cycles. They choose between sources that give the same bits, and size the tasks.
constexpr double kTileCycles = 60;        // transposing kBlock cells of kBlock channels
constexpr double kPlaneLoadCycles = 2.5;  // gathering four channels of a cell
constexpr double kPixelLoadCycles = 2;    // cells a power of two apart crowd the same cache sets
constexpr double kListCycles = 12, kResolveCycles = 2;  // for each tap
constexpr double kBinCycles = 6;
constexpr double kDirectBinCycles = 600;

// How many channels a unit takes. Channels-last cells are best read whole; with groups, each
// channel stands for many planes, which should all stay in the cache.
constexpr int kPixelChannels = 16 * kBlock, kGroupedChannels = 4;

constexpr size_t kCachedRingBytes = 384 << 10;  // a map this small needs no order among its items

constexpr double kPartTaps = 1 << 13;

// Plans one sweep: each part is listed, the source is chosen, and each part's taps are resolved.
class Planner {
 public:
  Planner(const Job& job, Sweep& sweep)
      : job_(job), problem_(job.problem), sweep_(sweep), map_(problem_.maps[sweep.level]) {
    sweep.separable = is_separable(job);
    sweep.strip_shift = 4;
    while ((map_.width - 1) >> sweep.strip_shift >= 64) ++sweep.strip_shift;
    cut_into_parts();
  }

  size_t parts() const { return listings_.size(); }

  void list(size_t part) { list_taps(job_, listings_[part]); }

  // Once every part is listed.
  void merge() {
    sweep_.items = listings_[0].items;
    for (const Listing& listing : listings_) {
      if (listing.part > 0)
        sweep_.items.insert(sweep_.items.end(), listing.items.begin(), listing.items.end());
      sweep_.max_bins = std::max(sweep_.max_bins, listing.max_bins);
      sweep_.max_partials = std::max(sweep_.max_partials, listing.max_partials);
      bins_ += double(listing.bins);
      loads_ += listing.loads;
    }
    if (!sweep_.direct) choose_source();
    if (sweep_.source == Source::kDirect) sweep_.cycles = bins_ * kDirectBinCycles;
    if (sweep_.source != Source::kRing) return;
    ring_rows_.resize(sweep_.touched.size());
    for (size_t r = 0; r < ring_rows_.size(); ++r)
      ring_rows_[r] = sweep_.ring_row(sweep_.top + int(r));
  }

  // Turns a part's rows and columns of the map into offsets in the chosen source.
  void resolve(size_t part) {
    const Listing listing = std::move(listings_[part]);  // so that the next may have its memory
    if (sweep_.source == Source::kDirect) return;
    const View& view = problem_.levels[sweep_.level];
    const bool ring = sweep_.source == Source::kRing;
    const int top = sweep_.top;
    const auto row = [&](int y) {
      return ring ? ring_rows_[size_t(y - top)] : int32_t(y * view.row);
    };
    const int32_t column = ring ? kBlock : int32_t(view.column);
    Tap* const listed = sweep_.parts[part].taps.data();
    for (size_t t = 0; t < listing.tap_rows.size(); ++t) {
      listed[t].at = row(listing.tap_rows[t]) + listed[t].at * column;
    }
    for (const Item& item : listing.items) {
      Tap* taps = item.taps;
      for (int r = 0; r < item.reads; ++r) taps[r].at = row(taps[r].at);
      for (int t = 0; t < item.across * item.columns; ++t) taps[item.reads + t].at *= column;
    }
  }

 private:
  void cut_into_parts() {
    if (sweep_.direct || sweep_.expected_taps < 2 * kPartTaps) {
      listings_.push_back({&sweep_, 0, 0, sweep_.box_count, size_t(sweep_.expected_taps)});
      sweep_.parts.resize(1);
      return;
    }
    double box_taps = 0;
    for (int n = 0; n < sweep_.box_count; ++n) box_taps += sweep_.boxes[n].taps;
    const double share = sweep_.expected_taps / box_taps;  // other sweeps may have the same boxes
    size_t total = 0;
    for (int first = 0, end = 0; first < sweep_.box_count; first = end) {
      double taps = 0;
      while (end < sweep_.box_count && taps < kPartTaps) taps += sweep_.boxes[end++].taps * share;
      listings_.push_back({&sweep_, uint32_t(listings_.size()), first, end, size_t(taps)});
      total += size_t(taps);
    }
    // malloc keeps one large block for the next call, but gives many small ones back to the system.
    Tap* taps = sweep_.tap_memory.room(total);
    int32_t* rows = sweep_.separable ? nullptr : row_memory_.room(total);
    for (Listing& listing : listings_) {
      sweep_.parts.push_back({{taps, listing.expected_taps}, {}});
      taps += listing.expected_taps;
      if (!rows) continue;
      listing.tap_rows = {rows, listing.expected_taps};
      rows += listing.expected_taps;
    }
  }

  // Joins the parts' strips that are read, and returns how many tiles they hold.
  double merge_touched(int bottom) {
    sweep_.touched.assign(size_t(bottom - sweep_.top + 1), 0);
    for (const Listing& listing : listings_) {
      for (size_t r = 0; r < listing.touched.size(); ++r) {
        sweep_.touched[size_t(listing.top - sweep_.top) + r] |= listing.touched[r];
      }
    }
    double strips = 0;
    for (const uint64_t bits : sweep_.touched) strips += int(hwy::PopCount(bits));
    return strips * (1 << sweep_.strip_shift) / kBlock;
  }

  void choose_source() {
    const bool grouped = is_grouped(job_);
    int top = map_.height, bottom = -1, tallest = 1;
    for (const Item& item : sweep_.items) {
      top = std::min(top, item.top);
      bottom = std::max(bottom, item.bottom);
      tallest = std::max(tallest, item.bottom - item.top + 1);
    }
    if (bottom < 0) top = bottom = 0;
    sweep_.top = top;
    sweep_.ring_pitch = ring_pitch(map_);
    sweep_.ring_rows = bottom - top + 1;
    if (size_t(sweep_.ring_rows) * size_t(sweep_.ring_pitch) * sizeof(float) >
        kCachedRingBytes / size_t(grouped ? problem_.groups() : 1)) {
      sweep_.ring_rows = tallest;
      std::sort(sweep_.items.begin(), sweep_.items.end(),
                [](const Item& a, const Item& b) { return a.bottom < b.bottom; });
    }

    constexpr double kNever = std::numeric_limits<double>::infinity();
    const View& view = problem_.levels[sweep_.level];
    const int lanes = std::min(kBlock, problem_.class_channels());
    const bool in_place =
        !job_.gradients &&
        (map_.height - 1) * view.row + (map_.width - 1) * view.column <= INT32_MAX;
    const bool pixels = in_place && view.channel * problem_.groups() == 1 && lanes == kBlock;
    const bool ring =
        !grouped && sweep_.ring_rows <= ring_capacity(map_) && bottom - top < kMaxTouchedRows;
    const double tile = view.column == 1 || pixels ? kTileCycles : kTileCycles * lanes / 2;
    const double by_ring = ring ? merge_touched(bottom) * tile + loads_ : kNever;
    const double load = pixels ? kPixelLoadCycles : divide_up(lanes, 4) * kPlaneLoadCycles;
    const double by_place = in_place ? loads_ * load : kNever;
    if (ring || in_place) {
      sweep_.source = by_ring < by_place ? Source::kRing
                      : pixels           ? Source::kPixels
                                         : Source::kPlanes;
    }
    sweep_.channels = sweep_.source == Source::kPixels ? kPixelChannels
                      : grouped                        ? kGroupedChannels
                                                       : kBlock;
    sweep_.cycles = std::min(by_ring, by_place) + bins_ * kBinCycles;
  }

  const Job& job_;
  const Problem& problem_;
  Sweep& sweep_;
  const Size map_;
  std::vector<Listing> listings_;
  Buffer<int32_t> row_memory_;      // which the listings borrow
  std::vector<int32_t> ring_rows_;  // the offset in the ring of each row from the sweep's top on
  double bins_ = 0, loads_ = 0;
};

}  // namespace

void plan(const Job& job, std::vector<Sweep>& sweeps, const RoideployContext& context) {
  struct Task {
    Planner* planner;
    size_t part;
  };
  std::vector<Planner> planners;
  planners.reserve(sweeps.size());
  std::vector<Task> tasks;
  double taps = 0, unresolved_taps = 0;
  for (Sweep& sweep : sweeps) {
    Planner& planner = planners.emplace_back(job, sweep);
    for (size_t part = 0; part < planner.parts(); ++part) tasks.push_back({&planner, part});
    taps += sweep.expected_taps;
    if (planner.parts() > 1) unresolved_taps += sweep.expected_taps;
  }
  // A sweep of one part is finished at once, while its taps are cached.
  const auto is_whole = [](const Task& task) { return task.planner->parts() == 1; };
  parallel(context, tasks.size(), taps * kListCycles, [&](size_t n) {
    Planner& planner = *tasks[n].planner;
    planner.list(tasks[n].part);
    if (!is_whole(tasks[n])) return;
    planner.merge();
    planner.resolve(0);
  });
  tasks.erase(std::remove_if(tasks.begin(), tasks.end(), is_whole), tasks.end());
  for (const Task& task : tasks) {
    if (task.part == 0) task.planner->merge();
  }
  parallel(context, tasks.size(), unresolved_taps * kResolveCycles,
           [&](size_t n) { tasks[n].planner->resolve(tasks[n].part); });
}

}  // namespace roideploy::cpu
