// RoIAlignRotated: RoIAlign's grid, laid over a box that is turned about its centre.
#pragma once

#include "ops/pooling/roi_align.h"

namespace roideploy {

// The grid of a rotated box, on one map or on a level of a pyramid.
struct RotatedGrid {
  AlignGrid grid;
  int aligned = 1;
  int clockwise = 0;

  void attributes(Attributes& attributes) {
    grid.attributes(attributes);
    attributes.flag("aligned", aligned);
    attributes.flag("clockwise", clockwise);
  }

  template <class R>
  ROIDEPLOY_HD Region<R> region(const R* box, R scale, Size output, Size map) const {
    const R offset = aligned ? R(0.5) : R(0);
    const R angle = clockwise ? -box[4] : box[4];
    const Ends<R> centre = scale_ends(box[0], box[1], scale);
    const Ends<R> sides = scale_ends(box[2], box[3], scale);
    const Frame<R> frame{std::cos(angle), std::sin(angle), centre.start - offset,
                         centre.end - offset};

    // Along a side of the box, only samples within the map's reach of the map's middle can read it.
    const R dx = R(map.width) / 2 - frame.x, dy = R(map.height) / 2 - frame.y;
    const int reach = map.width + map.height + 4;
    const auto axis = [&](R side, int bins, R middle) {
      const R length = aligned ? side : greater(side, R(1));
      Span<R> span = grid.span(-length / 2, length, bins, 2 * reach);
      span.low = middle - R(reach);
      span.high = middle + R(reach);
      return span;
    };
    Region<R> result{};
    result.y = axis(sides.end, output.height, dx * frame.sin + dy * frame.cos);
    result.x = axis(sides.start, output.width, dx * frame.cos - dy * frame.sin);
    result.frame = frame;
    return result;
  }
};

struct RoIAlignRotated : ScaledPooling {
  static constexpr const char* kName = "RoIAlignRotated";
  static constexpr int kColumns = 6;

  RotatedGrid grid;

  void attributes(Attributes& attributes) {
    ScaledPooling::attributes(attributes);
    grid.attributes(attributes);
  }

  Method method() const { return {Reduce::kSum, true}; }

  template <class R>
  ROIDEPLOY_HD Region<R> region(const R* box, const Size* maps) const {
    return grid.region(box, R(spatial_scale), output, maps[0]);
  }

  template <class R>
  ROIDEPLOY_HD Line<R> line(const Span<R>& span, int bin, R) const {
    return AlignGrid::line(span, bin);
  }
};

}  // namespace roideploy
