// The base of every pooling operator. One of them is a plain struct that adds:
//
//   kName, and kInputs and kColumns where they differ from these;
//   its attributes as members, and `attributes` to name them;
//   `region(box, sizes)`, from a box's coordinates to its level and spans;
//   `line(span, bin, shift)`, the samples of one bin along one axis;
//   `method` and `check`, where it needs more than these.
#pragma once

#include "core/attributes.h"
#include "core/tensor.h"
#include "ops/pooling/geometry.h"

namespace roideploy {

enum class Reduce {
  kSum,       // of weighted cells
  kCellMax,   // the greatest cell
  kSampleMax  // the greatest interpolated sample
};

// How an executor applies an operator's geometry.
struct Method {
  Reduce reduce = Reduce::kSum;
  bool rotated = false;
  // Each cell of this grid over the bins reads its own channels.
  Size groups{1, 1};
  double fill = 0;                   // the value of a bin that reads nothing
  double offset_scale = 0;           // an offset of 1 moves a bin by this many box sides
  bool offset_for_each_bin = false;  // and not for each part of the box
};

struct Pooling {
  static constexpr RoideployInput kInputs[] = {{"features", ROIDEPLOY_ROLE_FEATURES, ROIDEPLOY_ONE},
                                               {"rois", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE}};
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_VALUES;
  static constexpr int kColumns = 5;

  Size output{0, 0};

  void attributes(Attributes& attributes) {
    attributes.integer("output_height", output.height, 1, kMaxOutputSide, kRequired);
    attributes.integer("output_width", output.width, 1, kMaxOutputSide, kRequired);
  }
  Method method() const { return {}; }
  void check(Inputs) const {}
};

// A pooling operator with one map at one scale.
struct ScaledPooling : Pooling {
  double spatial_scale = 1;

  void attributes(Attributes& attributes) {
    Pooling::attributes(attributes);
    attributes.number("spatial_scale", spatial_scale, kPositive);
  }
};

template <class... Ops>
struct List {};

}  // namespace roideploy
