#include "ops/pooling/cpu/listing.h"

#include <algorithm>
#include <limits>

#include "ops/pooling/cpu/rotated_samples.h"

namespace roideploy::cpu {
namespace {

// Upper estimates for one bin along one axis.
double cells_of(const Span<float>& span) {
  return std::min({double(span.size), std::fabs(span.bin) + 2.0, 2.0 * span.samples});
}

double samples_of(const Span<float>& span) {
  // Only adaptive samples, which these many must be, are sure to lie half a cell apart.
  return span.samples > kMaxSamples ? std::min<double>(span.samples, 2.0 * span.size)
                                    : span.samples;
}

class Lister {
 public:
  Lister(const Job& job, Listing& listing)
      : job_(job),
        problem_(job.problem),
        sweep_(*listing.sweep),
        map_(problem_.maps[sweep_.level]),
        grouped_(is_grouped(job)),
        result_(listing),
        listing_(std::move(listing)),
        part_(std::move(listing_.sweep->parts[listing_.part])) {
    const Size grid = sweep_groups(job), output = problem_.output;
    row_ = first_bin(sweep_.group_row, grid.height, output.height);
    row_end_ = first_bin(sweep_.group_row + 1, grid.height, output.height);
    column_ = first_bin(sweep_.group_column, grid.width, output.width);
    columns_ = first_bin(sweep_.group_column + 1, grid.width, output.width) - column_;
  }

  void run() {
    const auto boxes = size_t(listing_.end_box - listing_.first_box);
    listing_.items.reserve(boxes);
    starts_.reserve(boxes);
    if (!sweep_.direct) part_.taps.room(listing_.expected_taps);
    if (!sweep_.direct && !sweep_.separable) {
      listing_.tap_rows.room(listing_.expected_taps);
      part_.runs.room(boxes * size_t((row_end_ - row_) * columns_));
    }
    for (int n = listing_.first_box; n < listing_.end_box; ++n) add_box(sweep_.boxes[n].index);
    listing_.top = map_.height;
    for (size_t n = 0; n < starts_.size(); ++n) {
      Item& item = listing_.items[n];
      item.taps = part_.taps.data() + starts_[n].taps;
      item.runs = part_.runs.data() + starts_[n].runs;
      listing_.top = std::min(listing_.top, item.top);
      listing_.bottom = std::max(listing_.bottom, item.bottom);
    }
    const int rows = listing_.bottom - listing_.top + 1;
    if (!grouped_ && rows > 0 && rows <= kMaxTouchedRows) mark_touched(rows);
    listing_.sweep->parts[listing_.part] = std::move(part_);
    result_ = std::move(listing_);
  }

 private:
  // Where an item's taps and runs start in the part, which may move until all are listed.
  struct Start {
    size_t taps, runs;
  };

  size_t first_tap() const { return starts_.back().taps; }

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
      starts_.push_back({part_.taps.size(), part_.runs.size()});
      if (!sweep_.direct) sweep_.separable ? add_separable(region, item) : add_listed(region, item);
      listing_.bins += item.rows * item.columns;
      listing_.max_bins = std::max(listing_.max_bins, item.rows * item.columns);
      listing_.items.push_back(item);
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
    // Unless offsets move them, the bins of a row or column share its line.
    const bool shares_lines = !problem_.offsets.data;
    if (shares_lines && item.row == row_) {
      column_lines_.clear();
      for (int j = 0; j < columns_; ++j) column_lines_.push(problem_.line(region.x, column_ + j));
      sample_u_.clear();
    }
    for (int i = item.row; i < item.row + item.rows; ++i) {
      const Line<float> row_line = shares_lines ? problem_.line(region.y, i) : Line<float>{};
      if (problem_.method.rotated && list_rotated_row(region, row_line, item)) continue;
      for (int j = 0; j < columns_; ++j) {
        const Bin<float> bin = shares_lines
                                   ? problem_.bin(row_line, column_lines_[size_t(j)])
                                   : problem_.bin(region, item.box, sweep_.klass, i, column_ + j);
        reads_by_sample(problem_.method) ? list_samples(region, bin, item)
                                         : list_product(bin, item);
        part_.runs.push({uint32_t(part_.taps.size() - first_tap()), bin.initial});
      }
    }
    listing_.loads += double(part_.taps.size() - first_tap());
  }

  // A whole row of a rotated box's bins. Returns false unless all their samples lie on the map.
  bool list_rotated_row(const Region<float>& region, const Line<float>& row_line, Item& item) {
    const auto is_cut = [](const Line<float>& line) { return line.clipped || line.empty(); };
    if (is_cut(row_line) || std::any_of(column_lines_.begin(), column_lines_.end(), is_cut))
      return false;
    const auto down = size_t(row_line.end), across = size_t(column_lines_[0].end);
    const size_t count = size_t(columns_) * down * across;
    const size_t padded = divide_up(count, kSamplesAtOnce) * kSamplesAtOnce;
    if (sample_u_.size() == 0) {  // every row has the same
      float* const u = sample_u_.room(padded);
      float* next = u;
      for (const Line<float>& line : column_lines_) {
        for (size_t n = 0; n < down * across; ++n, ++next)
          *next = n < across ? line.position(int(n)) : *(next - across);
      }
      std::fill(next, u + padded, u[count - 1]);
      sample_u_.commit(u + padded);
    }
    float* const v = sample_v_.room(padded);  // every bin has the same
    for (size_t k = 0; k < down; ++k)
      std::fill_n(v + k * across, across, row_line.position(int(k)));
    for (size_t n = down * across; n < count; ++n) v[n] = v[n - down * across];
    std::fill(v + count, v + padded, v[count - 1]);

    Tap* const taps = part_.taps.room(padded * kSampleTaps);
    int32_t* const rows = listing_.tap_rows.room(padded * kSampleTaps);
    const float weight = row_line.weight * column_lines_[0].weight;
    if (!list_rotated_samples({sample_u_.data(), v, count, weight}, region.frame, map_, taps, rows))
      return false;
    int top = item.top, bottom = item.bottom;
    for (size_t t = 0; t < count * kSampleTaps; t += kSampleTaps) {
      top = std::min(top, rows[t]);
      bottom = std::max(bottom, rows[t + kSampleTaps - 1]);
    }
    item.top = top;
    item.bottom = bottom;
    const size_t before = part_.taps.size() - first_tap();
    for (size_t j = 1; j <= size_t(columns_); ++j)
      part_.runs.push({uint32_t(before + j * down * across * kSampleTaps), 0});
    part_.taps.commit(taps + count * kSampleTaps);
    listing_.tap_rows.commit(rows + count * kSampleTaps);
    return true;
  }

  void list_samples(const Region<float>& region, const Bin<float>& bin, Item& item) {
    const size_t max_taps =
        kSampleTaps * size_t(bin.y.end - bin.y.first) * size_t(bin.x.end - bin.x.first);
    Tap* tap = part_.taps.room(max_taps);
    int32_t* row = listing_.tap_rows.room(max_taps);
    int top = item.top, bottom = item.bottom;
    for_each_tap(problem_, region, bin, Slope::kNone, [&](int y, int x, float weight) {
      *tap++ = {x, weight};
      *row++ = y;
      top = std::min(top, y);
      bottom = std::max(bottom, y);
    });
    item.top = top;
    item.bottom = bottom;
    part_.taps.commit(tap);
    listing_.tap_rows.commit(row);
  }

  // The same taps as for_each_tap gives, with those along x worked out only once.
  void list_product(const Bin<float>& bin, Item& item) {
    across_.taps.clear();
    down_.taps.clear();
    append_taps(bin.x, map_.width, job_.slope == Slope::kAlongX, across_.taps);
    append_taps(bin.y, map_.height, job_.slope == Slope::kAlongY, down_.taps);
    const size_t count = across_.taps.size() * down_.taps.size();
    if (count == 0) return;
    Tap* tap = part_.taps.room(count);
    int32_t* row = listing_.tap_rows.room(count);
    // One flat loop: nested ones, whose lengths change with every bin, mispredict more.
    const Tap *x = across_.taps.begin(), *y = down_.taps.begin();
    for (size_t n = 0; n < count; ++n) {
      tap[n] = {x->at, y->weight * x->weight};
      row[n] = y->at;
      const bool wraps = ++x == across_.taps.end();
      x -= wraps * across_.taps.size();
      y += wraps;
    }
    item.top = std::min(item.top, row[0]);
    item.bottom = std::max(item.bottom, row[count - 1]);
    part_.taps.commit(tap + count);
    listing_.tap_rows.commit(row + count);
  }

  static void append_taps(const Line<float>& line, int size, bool slope, Buffer<Tap>& taps) {
    Tap* tap = taps.room(2 * size_t(line.end - line.first));
    for_each_tap(line, size, slope, [&](int cell, float weight) { *tap++ = {cell, weight}; });
    taps.commit(tap);
  }

  // The taps of a run of bins along one axis, before they are padded to one length.
  struct Axis {
    Buffer<Tap> taps;
    Buffer<uint32_t> ends;
    int max_taps;
  };

  void trace(const Span<float>& span, int first, int count, Axis& axis) const {
    axis.taps.clear();
    axis.ends.clear();
    axis.max_taps = 0;
    for (int bin = first; bin < first + count; ++bin) {
      const size_t before = axis.taps.size();
      append_taps(problem_.line(span, bin), span.size, false, axis.taps);
      axis.ends.push(uint32_t(axis.taps.size()));
      axis.max_taps = std::max(axis.max_taps, int(axis.taps.size() - before));
    }
  }

  // Gives each bin the same number of taps, so that the executor's loops unroll and never
  // mispredict. Spare taps share the last one's weight: a weight of 0 would turn infinity into NaN.
  void append_padded(const Axis& axis, bool columns) {
    Tap* out = part_.taps.room(axis.ends.size() * size_t(axis.max_taps));
    uint32_t begin = 0;
    for (size_t bin = 0; bin < axis.ends.size(); ++bin, out += axis.max_taps) {
      int count = int(axis.ends[bin] - begin);
      if (count == 0) {
        holes_.push_back({columns ? ~int(bin) : int(bin), 0});
        std::fill_n(out, axis.max_taps, axis.taps[0]);
        continue;
      }
      for (int t = 0; t < count; ++t) out[t] = axis.taps[begin + uint32_t(t)];
      const int spare = axis.max_taps - count;
      if (spare > 0) {
        const Tap share{out[count - 1].at, out[count - 1].weight / float(spare + 1)};
        std::fill_n(out + count - 1, spare + 1, share);
      }
      begin = axis.ends[bin];
    }
    part_.taps.commit(out);
  }

  void add_separable(const Region<float>& region, Item& item) {
    if (item.row == row_) trace(region.x, column_, columns_, across_);
    trace(region.y, item.row, item.rows, down_);
    if (across_.max_taps == 0 || down_.max_taps == 0) return;

    // Neighbouring bins share rows, which are read once. A repeat that is missed only costs time.
    Buffer<Tap>& taps = part_.taps;
    for (Tap& tap : down_.taps) {
      const int y = tap.at;
      int index = item.reads > 0 ? item.reads - 1 - (taps.end()[-1].at - y) : -1;
      if (index < 0 || index >= item.reads || taps[first_tap() + size_t(index)].at != y) {
        index = item.reads++;
        taps.push({y, 0});
        item.top = std::min(item.top, y);
        item.bottom = std::max(item.bottom, y);
      }
      tap.at = grouped_ ? index : index * columns_ * kBlock;
    }
    holes_.clear();
    append_padded(across_, true);
    append_padded(down_, false);
    for (const Tap& hole : holes_) taps.push(hole);
    item.across = across_.max_taps;
    item.down = down_.max_taps;
    item.holes = int(holes_.size());
    if (!grouped_) listing_.max_partials = std::max(listing_.max_partials, item.reads * columns_);
    listing_.loads +=
        double(grouped_ ? item.rows * item.down : item.reads) * columns_ * item.across;
  }

  // Marks the strips of each row that are read.
  void mark_touched(int count) {
    listing_.touched.assign(size_t(count), 0);
    const auto row = [&](int y) -> uint64_t& { return listing_.touched[size_t(y - listing_.top)]; };
    const size_t listed = listing_.tap_rows.size();
    for (size_t t = 0; t < listed; ++t) row(listing_.tap_rows[t]) |= strip_bit(part_.taps[t].at);
    for (const Item& item : listing_.items) {
      const Tap* rows = item.taps;
      uint64_t strips = 0;
      for (int t = 0; t < item.across * columns_; ++t) strips |= strip_bit(rows[item.reads + t].at);
      for (int r = 0; r < item.reads; ++r) row(rows[r].at) |= strips;
    }
  }

  const Job& job_;
  const Problem& problem_;
  const Sweep& sweep_;
  const Size map_;
  const bool grouped_;
  int row_, row_end_, column_, columns_;  // the sweep's bins
  Listing& result_;
  // Moved here for the while, since in their arrays they share cache lines with other threads'.
  Listing listing_;
  Part part_;
  std::vector<Start> starts_;
  std::vector<Tap> holes_;
  Axis across_{}, down_{};
  Buffer<Line<float>> column_lines_;
  Buffer<float> sample_u_, sample_v_;  // of a row of a rotated box's bins
};

}  // namespace

bool is_separable(const Job& job) {
  const Problem& problem = job.problem;
  return !job.gradients && !problem.offsets.data && !reads_by_sample(problem.method);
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

void list_taps(const Job& job, Listing& listing) { Lister(job, listing).run(); }

}  // namespace roideploy::cpu
