// RoIPoolUnrounded: mmcv's RoIPool, which rounds each bin outwards, and not the box.
#pragma once

#include "ops/pooling/definition.h"

namespace roideploy {

struct RoIPoolUnrounded : ScaledPooling {
  static constexpr const char* kName = "RoIPoolUnrounded";

  Method method() const { return {Reduce::kCellMax}; }

  template <class R>
  ROIDEPLOY_HD Region<R> region(const R* box, const Size* maps) const {
    const auto axis = [&](R from, R to, int bins, int size) {
      const Ends<R> ends = scale_ends(from, to + 1, R(spatial_scale));
      const R length = greater(ends.end - ends.start, R(0)), bin = length / R(bins);
      return Span<R>{ends.start, length, bin, bin + 2, R(0), R(size), bins, size, 0};
    };
    Region<R> result{};
    result.y = axis(box[1], box[3], output.height, maps[0].height);
    result.x = axis(box[0], box[2], output.width, maps[0].width);
    return result;
  }

  template <class R>
  ROIDEPLOY_HD Line<R> line(const Span<R>& span, int bin, R) const {
    const auto edge = [&](int n) {
      return clamp(R(n) * span.bin + span.start, span.low, span.high);
    };
    const int first = int(edge(bin));
    const int end = span.length > 0 ? int(round_up(edge(bin + 1))) : first;
    return {0, 1, 1, 0, first, end, 1, true, false};
  }
};

}  // namespace roideploy
