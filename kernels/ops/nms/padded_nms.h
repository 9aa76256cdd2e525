// PaddedNMS and PaddedNMSRotated: non-maximum suppression within groups, whose output has a fixed
// length.
#pragma once

#include "core/error.h"
#include "core/operator.h"
#include "ops/nms/executors.h"
#include "ops/nms/layout.h"

namespace roideploy {

inline size_t workspace_for_images(Inputs inputs, int64_t image_bytes) {
  const int64_t images = greater<int64_t>(length(inputs[0], 0), 0);
  if (images > 0 && image_bytes > INT64_MAX / images)
    refuse("the workspace is too large to address");
  return size_t(images * image_bytes);
}

template <class Box>
class Suppression : public Operator {
 public:
  static constexpr RoideployInput kInputs[] = {
      {"boxes", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE},
      {"scores", ROIDEPLOY_ROLE_COORDINATES, ROIDEPLOY_ONE},
      {"groups", ROIDEPLOY_ROLE_INDICES, ROIDEPLOY_ONE}};
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_INDICES;

  void attributes(Attributes& attributes) override {
    attributes.integer("max_output", max_output_, 1, 1 << 24, kRequired);
    attributes.number("iou_threshold", iou_threshold_, kNotNegative, kRequired);
  }

  RoideployShape output_shape() const override {
    return {2, {input_axis(0, 0), constant_axis(max_output_)}};
  }

  void check(Inputs inputs) const override {
    const std::string form = join("[B,N,", Box::kColumns, "]");
    expect_rank(inputs[0], "boxes", 3, form);
    if (differ(length(inputs[0], 2), Box::kColumns)) refuse_shape(inputs[0], "boxes", form);
    for (int i = 1; i < 3; ++i) {
      expect_rank(inputs[i], kInputs[i].name, 2, "[B,N]");
      if (differ(length(inputs[i], 0), length(inputs[0], 0)) ||
          differ(length(inputs[i], 1), length(inputs[0], 1))) {
        refuse_shape(inputs[i], kInputs[i].name, "[B,N], beside boxes of " + shape_text(inputs[0]));
      }
    }
  }

  size_t workspace(Inputs inputs) const override {
    return workspace_for_images(inputs,
                                nms::Problem<Box>::image_bytes(length(inputs[0], 1), max_output_));
  }

  size_t preferred_workspace(Inputs inputs) const override {
    const int64_t count = clamp<int64_t>(length(inputs[0], 1), 1, 1 << nms::kIndexBits);
    return greater(
        workspace(inputs),
        workspace_for_images(inputs, nms::Layout(count, max_output_, sizeof(Box)).image_bytes));
  }

  void forward(Inputs inputs, const Tensor& output, const Context& context, int) const override {
    const nms::Problem<Box> problem{inputs[0],
                                    inputs[1],
                                    inputs[2],
                                    int(inputs[0].shape[0]),
                                    int(inputs[0].shape[1]),
                                    max_output_,
                                    float(iou_threshold_),
                                    clockwise_ != 0,
                                    static_cast<int32_t*>(output.data),
                                    static_cast<char*>(context.workspace)};
    (context.device == ROIDEPLOY_CUDA ? cuda::suppress<Box> : cpu::suppress<Box>)(problem, context);
  }

 protected:
  int clockwise_ = 1;

 private:
  int max_output_ = 0;
  double iou_threshold_ = 0;
};

struct PaddedNMS : Suppression<nms::UprightBox> {
  static constexpr const char* kName = "PaddedNMS";
};

struct PaddedNMSRotated : Suppression<nms::RotatedBox> {
  static constexpr const char* kName = "PaddedNMSRotated";

  void attributes(Attributes& attributes) override {
    Suppression::attributes(attributes);
    attributes.flag("clockwise", clockwise_);
  }
};

}  // namespace roideploy
