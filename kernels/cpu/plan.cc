#include "cpu/plan.h"

#include <algorithm>
#include <limits>

namespace roideploy::cpu {
namespace {

// Rough costs in cycles. They choose between sources that give the same bits, and size the tasks.
constexpr double kTileCycles = 60;        // transposing kBlock cells of kBlock channels
constexpr double kPlaneLoadCycles = 2.5;  // gathering four channels of a cell
constexpr double kBinCycles = 6;
constexpr double kDirectBinCycles = 600;

constexpr size_t kCachedRingBytes = 384 << 10;  // a map this small needs no order among its items

int ring_pitch(Size map) {
  // The spare cell keeps rows from all falling into the same cache sets.
  return (divide_up(map.width, kBlock) * kBlock + 1) * kBlock;
}

int ring_capacity(Size map) { return int(kRingBytes / sizeof(float) / size_t(ring_pitch(map))); }

// Upper estimates for one bin along one axis.
double cells_of(const Span<float>& span) {
  return std::min({double(span.size), std::fabs(span.bin) + 2.0, 2.0 * span.samples});
}

double samples_of(const Span<float>& span) {
  return std::min<double>(span.samples, 2.0 * span.size);
}

class Planner {
 public:
  Planner(const Job& job, Sweep& sweep)
      : job_(job), problem_(job.problem), sweep_(sweep), map_(problem_.maps[sweep.level]) {
    const Size grid = problem_.method.groups, output = problem_.output;
    row_ = first_bin(sweep.group_row, grid.height, output.height);
    row_end_ = first_bin(sweep.group_row + 1, grid.height, output.height);
    column_ = first_bin(sweep.group_column, grid.width, output.width);
    columns_ = first_bin(sweep.group_column + 1, grid.width, output.width) - column_;
    sweep.separable = is_separable(job);
    sweep.strip_shift = 4;
    while ((map_.width - 1) >> sweep.strip_shift >= 64) ++sweep.strip_shift;
  }

  void run() {
    sweep_.items.reserve(size_t(sweep_.box_count));
    for (int n = 0; n < sweep_.box_count; ++n) add_box(sweep_.boxes[n]);
    if (!sweep_.direct) choose_source();
    if (sweep_.source == Source::kDirect) {
      sweep_.cycles = double(bins_) * kDirectBinCycles;
    } else {
      resolve_taps();
    }
  }

 private:
  void add_box(int box) {
    const Region<float> region = sweep_.direct ? Region<float>{} : problem_.region<float>(box);
    const int rows = sweep_.direct ? 1 : rows_of_item(region);
    for (int row = row_; row < row_end_; row += rows) {
      Item item{};
      item.box = box;
      item.row = int16_t(row);
      item.rows = int16_t(std::min(rows, row_end_ - row));
      item.column = int16_t(column_);
      item.columns = int16_t(columns_);
      item.top = map_.height;
      item.bottom = -1;
      item.taps = uint32_t(sweep_.taps.size());
      item.runs = uint32_t(sweep_.runs.size());
      if (!sweep_.direct) sweep_.separable ? add_separable(region, item) : add_listed(region, item);
      bins_ += item.rows * item.columns;
      sweep_.most_bins = std::max(sweep_.most_bins, item.rows * item.columns);
      sweep_.items.push_back(item);
    }
  }

  // Tall boxes and large outputs are cut into bands that fit the ring and the scratch.
  int rows_of_item(const Region<float>& region) const {
    if (row_end_ - row_ == 1) return 1;
    const double fit_ring = (ring_capacity(map_) - 3) / (std::fabs(region.y.bin) + 1e-3);
    const double fit_partials = kItemPartials / (columns_ * (cells_of(region.y) + 1));
    return int(std::max(1.0, std::min({double(kItemBins / columns_), fit_ring, fit_partials})));
  }

  uint64_t strip_bit(int x) const { return uint64_t(1) << (x >> sweep_.strip_shift); }

  void add_listed(const Region<float>& region, Item& item) {
    for (int i = item.row; i < item.row + item.rows; ++i) {
      for (int j = column_; j < column_ + columns_; ++j) {
        const Bin<float> bin = problem_.bin(region, item.box, sweep_.klass, i, j);
        for_each_tap(problem_, region, bin, job_.slope, [&](int y, int x, float weight) {
          sweep_.taps.push_back({x, weight});
          tap_rows_.push_back(y);
          item.top = std::min(item.top, y);
          item.bottom = std::max(item.bottom, y);
        });
        sweep_.runs.push_back({uint32_t(sweep_.taps.size()), bin.initial});
      }
    }
    loads_ += double(sweep_.taps.size() - item.taps);
  }

  // The taps of a run of bins along one axis, before they are padded to one length.
  struct Axis {
    std::vector<Tap> taps;
    std::vector<uint32_t> ends;
    int most;
  };

  void trace(const Span<float>& span, int first, int count, Axis& axis) const {
    axis.taps.clear();
    axis.ends.clear();
    axis.most = 0;
    for (int bin = first; bin < first + count; ++bin) {
      const size_t before = axis.taps.size();
      for_each_tap(problem_.line(span, bin), span.size, false,
                   [&](int cell, float weight) { axis.taps.push_back({cell, weight}); });
      axis.ends.push_back(uint32_t(axis.taps.size()));
      axis.most = std::max(axis.most, int(axis.taps.size() - before));
    }
  }

  // Gives each bin the same number of taps, so that the executor's loops unroll and never
  // mispredict. Spare taps share the last one's weight: a weight of 0 would turn infinity into NaN.
  void append_padded(const Axis& axis, bool columns) {
    const size_t start = sweep_.taps.size();
    sweep_.taps.resize(start + axis.ends.size() * size_t(axis.most));
    Tap* out = sweep_.taps.data() + start;
    uint32_t begin = 0;
    for (size_t bin = 0; bin < axis.ends.size(); ++bin, out += axis.most) {
      int count = int(axis.ends[bin] - begin);
      if (count == 0) {
        holes_.push_back({columns ? ~int(bin) : int(bin), 0});
        std::fill_n(out, axis.most, axis.taps[0]);
        continue;
      }
      for (int t = 0; t < count; ++t) out[t] = axis.taps[begin + uint32_t(t)];
      const int spare = axis.most - count;
      if (spare > 0) {
        const Tap share{out[count - 1].at, out[count - 1].weight / float(spare + 1)};
        std::fill_n(out + count - 1, spare + 1, share);
      }
      begin = axis.ends[bin];
    }
  }

  void add_separable(const Region<float>& region, Item& item) {
    if (item.row == row_) trace(region.x, column_, columns_, across_);
    trace(region.y, item.row, item.rows, down_);
    if (across_.most == 0 || down_.most == 0) return;

    // Neighbouring bins share rows, which are read once. A repeat that is missed only costs time.
    std::vector<Tap>& taps = sweep_.taps;
    for (Tap& tap : down_.taps) {
      const int y = tap.at;
      int index = item.reads > 0 ? item.reads - 1 - (taps.back().at - y) : -1;
      if (index < 0 || index >= item.reads || taps[item.taps + size_t(index)].at != y) {
        index = item.reads++;
        taps.push_back({y, 0});
        item.top = std::min(item.top, y);
        item.bottom = std::max(item.bottom, y);
      }
      tap.at = index * columns_ * kBlock;
    }
    holes_.clear();
    append_padded(across_, true);
    append_padded(down_, false);
    taps.insert(taps.end(), holes_.begin(), holes_.end());
    item.across = across_.most;
    item.down = down_.most;
    item.holes = int(holes_.size());
    sweep_.most_partials = std::max(sweep_.most_partials, item.reads * columns_);
    loads_ += double(item.reads) * columns_ * item.across;
  }

  // Marks the strips of each row that are read, and returns how many tiles they hold.
  double mark_touched(int bottom) {
    sweep_.touched.assign(size_t(bottom - sweep_.top + 1), 0);
    const auto row = [&](int y) -> uint64_t& { return sweep_.touched[size_t(y - sweep_.top)]; };
    for (size_t t = 0; t < tap_rows_.size(); ++t) row(tap_rows_[t]) |= strip_bit(sweep_.taps[t].at);
    for (const Item& item : sweep_.items) {
      const Tap* rows = sweep_.taps.data() + item.taps;
      uint64_t strips = 0;
      for (int t = 0; t < item.across * columns_; ++t) strips |= strip_bit(rows[item.reads + t].at);
      for (int r = 0; r < item.reads; ++r) row(rows[r].at) |= strips;
    }
    double strips = 0;
    for (const uint64_t bits : sweep_.touched) strips += __builtin_popcountll(bits);
    return strips * (1 << sweep_.strip_shift) / kBlock;
  }

  void choose_source() {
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
    if (size_t(sweep_.ring_rows) * size_t(sweep_.ring_pitch) * sizeof(float) > kCachedRingBytes) {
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
    const bool ring = !pixels && sweep_.ring_rows <= ring_capacity(map_) && bottom - top < 1 << 17;
    const double tile = view.column == 1 ? kTileCycles : kTileCycles * lanes / 2;
    const double by_ring = ring ? mark_touched(bottom) * tile + loads_ : kNever;
    const double by_planes = in_place ? loads_ * divide_up(lanes, 4) * kPlaneLoadCycles : kNever;
    if (ring || in_place) {
      sweep_.source = pixels                ? Source::kPixels
                      : by_ring < by_planes ? Source::kRing
                                            : Source::kPlanes;
    }
    sweep_.cycles = (pixels ? loads_ : std::min(by_ring, by_planes)) + double(bins_) * kBinCycles;
  }

  // Turns rows and columns of the map into offsets in the chosen source.
  void resolve_taps() {
    const View& view = problem_.levels[sweep_.level];
    const bool ring = sweep_.source == Source::kRing;
    std::vector<int32_t> ring_rows(ring ? sweep_.touched.size() : 0);
    for (size_t r = 0; r < ring_rows.size(); ++r)
      ring_rows[r] = sweep_.ring_row(sweep_.top + int(r));
    const auto row = [&](int y) {
      return ring ? ring_rows[size_t(y - sweep_.top)] : int32_t(y * view.row);
    };
    const int32_t column = ring ? kBlock : int32_t(view.column);
    for (size_t t = 0; t < tap_rows_.size(); ++t) {
      sweep_.taps[t].at = row(tap_rows_[t]) + sweep_.taps[t].at * column;
    }
    for (const Item& item : sweep_.items) {
      Tap* taps = sweep_.taps.data() + item.taps;
      for (int r = 0; r < item.reads; ++r) taps[r].at = row(taps[r].at);
      for (int t = 0; t < item.across * columns_; ++t) taps[item.reads + t].at *= column;
    }
  }

  const Job& job_;
  const Problem& problem_;
  Sweep& sweep_;
  const Size map_;
  int row_, row_end_, column_, columns_;  // the sweep's bins
  int64_t bins_ = 0;
  double loads_ = 0;
  std::vector<int32_t> tap_rows_;  // of listed taps
  std::vector<Tap> holes_;
  Axis across_{}, down_{};
};

}  // namespace

bool is_separable(const Job& job) {
  const Problem& problem = job.problem;
  return !job.gradients && !problem.offsets.data && problem.groups() == 1 &&
         !reads_by_sample(problem.method);
}

double estimate_taps(const Job& job, const Region<float>& region) {
  const Problem& problem = job.problem;
  const double down = cells_of(region.y), across = cells_of(region.x);
  const Size output = problem.output;
  if (is_separable(job)) {
    if (down * output.width > kItemPartials) return std::numeric_limits<double>::infinity();
    const double bands = std::min<double>(output.height, 1 + problem.bins() / (kItemBins / 2.0));
    return 2 * output.height * down + bands * (output.width * across + sizeof(Item) / sizeof(Tap));
  }
  const double taps = reads_by_sample(problem.method)
                          ? kSampleTaps * samples_of(region.y) * samples_of(region.x)
                          : down * across;
  const double items = double(problem.groups()) * sizeof(Item) / sizeof(Tap);
  return (problem.bins() * (taps + 1) + items) * problem.classes;
}

void plan(const Job& job, Sweep& sweep) { Planner(job, sweep).run(); }

}  // namespace roideploy::cpu
