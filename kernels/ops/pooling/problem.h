// One call of a pooling operator, as a plain value that any executor takes, on any device.
#pragma once

#include "ops/pooling/list.h"

namespace roideploy {

// Holds any one operator of a list. The choice is made at run time, once a box or bin, so that
// executors are compiled once and not once an operator.
template <class Ops>
struct OneOf;

template <class... Ops>
struct OneOf<List<Ops...>> {
  template <class Op>
  struct Slot {
    Op op;
    bool chosen = false;
  };
  struct Slots : Slot<Ops>... {
  } slots;

  template <class Op>
  void set(const Op& op) {
    static_cast<Slot<Op>&>(slots) = {op, true};
  }

  // Says whether it is one of these, which may be fewer than all.
  template <class... Some, class Fn>
  ROIDEPLOY_HD bool visit(List<Some...>, Fn&& fn) const {
    return (visit_slot<Some>(slots, fn) || ...);
  }

  template <class Op, class Fn>
  ROIDEPLOY_HD static bool visit_slot(const Slot<Op>& slot, Fn& fn) {
    if (slot.chosen) fn(slot.op);
    return slot.chosen;
  }
};

// The data and strides of an [N,C,H,W] tensor.
struct View {
  void* data;
  int64_t image, channel, row, column;
};

enum class Slope { kNone, kAlongX, kAlongY };

template <class R>
struct Row {
  R index;  // as given
  R box[5];
  State state;
  int image;
};

// The lines of one bin.
template <class R>
struct Bin {
  Line<R> y, x;
  R initial;  // the value that reducing starts from, and so the result if nothing is read
};

struct Problem {
  OneOf<Poolings> op;
  Method method;
  int type;  // of the features
  Size output;
  int boxes, images;
  int channels;  // of the output
  int classes;   // runs of channels that have their own offsets
  Size maps[kMaxLevels];
  View levels[kMaxLevels];
  Tensor rois, indices, offsets;  // the last two have null data where there are none

  ROIDEPLOY_HD int bins() const { return output.height * output.width; }
  ROIDEPLOY_HD int groups() const { return method.groups.height * method.groups.width; }
  ROIDEPLOY_HD int class_channels() const { return channels / classes; }

  // Output channel c of bin (i,j) reads input channel c * groups() + group(i, j).
  ROIDEPLOY_HD int group(int i, int j) const {
    const Size grid = method.groups;
    return i * grid.height / output.height * grid.width + j * grid.width / output.width;
  }

  ROIDEPLOY_HD int64_t output_at(int box, int channel) const {
    return (int64_t(box) * channels + channel) * bins();
  }

  // Reads a row of boxes, and applies the one rule for bad ones.
  template <class R>
  ROIDEPLOY_HD Row<R> row(int box) const {
    const R* values = static_cast<const R*>(rois.data) + box * rois.strides[0];
    const int skip = indices.data ? 0 : 1;
    Row<R> result{};
    if (indices.data) {
      result.image = static_cast<const int32_t*>(indices.data)[box * indices.strides[0]];
      result.index = R(result.image);
    } else {
      result.index = values[0];
      result.image = result.index >= 0 && result.index < R(0x1p31) ? int(result.index) : images;
    }
    if (result.index < 0) {
      result.state = State::kZeros;
      return result;
    }
    if (result.image >= images) result.state = State::kBad;
    for (int i = 0; i < 5; ++i) {
      result.box[i] = i + skip < rois.shape[1] ? values[(i + skip) * rois.strides[1]] : R(0);
      if (!is_finite(result.box[i])) result.state = State::kBad;
    }
    return result;
  }

  // An executor that serves only some operators names them, and so has no code of the others.
  template <class R, class Ops = Poolings>
  ROIDEPLOY_HD Region<R> region(int box) const {
    const Row<R> given = row<R>(box);
    Region<R> result{};
    result.state = given.state;
    if (given.state != State::kPooled) return result;
    op.visit(Ops{}, [&](const auto& chosen) { result = chosen.region(given.box, maps); });
    result.image = given.image;
    return result;
  }

  template <class R, class Ops = Poolings>
  ROIDEPLOY_HD Line<R> line(const Span<R>& span, int bin, R shift = 0) const {
    Line<R> result{};
    op.visit(Ops{}, [&](const auto& chosen) { result = chosen.line(span, bin, shift); });
    return result;
  }

  // The cell of the offsets, along their axis 2 or 3, that moves a bin. It is a jump, so it is
  // worked out in float32 for every type.
  ROIDEPLOY_HD int part(int axis, int bin) const {
    if (method.offset_for_each_bin) return bin;
    const int bins = axis == 2 ? output.height : output.width, parts = int(offsets.shape[axis]);
    return lesser(int(float(bin) / float(bins) * float(parts)), parts - 1);
  }

  template <class R>
  ROIDEPLOY_HD Bin<R> bin(const Line<R>& y, const Line<R>& x) const {
    if (y.empty() || x.empty()) return {{}, {}, R(method.fill)};
    const bool from_zero = method.reduce == Reduce::kSum || y.clipped || x.clipped;
    const R least = method.reduce == Reduce::kCellMax ? lowest<R>() : R(-INFINITY);
    return {y, x, from_zero ? R(0) : least};
  }

  template <class R>
  ROIDEPLOY_HD Bin<R> bin(const Region<R>& region, int box, int klass, int i, int j) const {
    R shift_x = 0, shift_y = 0;
    if (offsets.data) {
      const int64_t at = box * offsets.strides[0] + 2 * klass * offsets.strides[1] +
                         part(2, i) * offsets.strides[2] + part(3, j) * offsets.strides[3];
      const R x = load_real<R>(offsets.data, type, at);
      const R y = load_real<R>(offsets.data, type, at + offsets.strides[1]);
      if (!is_finite(x) || !is_finite(y)) return {{}, {}, R(NAN)};
      shift_x = x * R(method.offset_scale) * region.x.length;
      shift_y = y * R(method.offset_scale) * region.y.length;
    }
    return bin(line(region.y, i, shift_y), line(region.x, j, shift_x));
  }
};

// Where a backward pass adds its results. Null data means that one is not wanted.
struct Gradients {
  View levels[kMaxLevels];
  View offsets;
};

}  // namespace roideploy
