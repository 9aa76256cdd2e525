// SoftNMS: each kept box lowers the scores of those that it overlaps.
#pragma once

#include "ops/nms/padded_nms.h"

namespace roideploy {

class SoftNMS : public Operator {
 public:
  static constexpr const char* kName = "SoftNMS";
  static constexpr auto& kInputs = PaddedNMS::kInputs;
  static constexpr int kOutputRole = ROIDEPLOY_ROLE_COORDINATES;

  void attributes(Attributes& attributes) override {
    attributes.integer("max_output", max_output_, 1, 1 << 24, kRequired);
    attributes.number("iou_threshold", iou_threshold_, kNotNegative, kRequired);
    attributes.choice("method", decay_, {"linear", "gaussian", "naive"});
    attributes.number("sigma", sigma_, kPositive);
    attributes.number("min_score", min_score_, kNotNegative);
    attributes.integer("split_threshold", split_threshold_, 0, INT32_MAX);
  }

  RoideployShape output_shape() const override { return {2, {input_axis(0, 0), input_axis(0, 1)}}; }

  void check(Inputs inputs) const override { PaddedNMS().check(inputs); }

  size_t workspace(Inputs inputs) const override {
    return workspace_for_images(
        inputs, greater<int64_t>(length(inputs[0], 1), 0) * int64_t(sizeof(nms::Key)));
  }

  void forward(Inputs inputs, const Tensor& output, const Context& context, int) const override {
    const nms::SoftProblem problem{
        {inputs[0], inputs[1], inputs[2], int(inputs[0].shape[0]), int(inputs[0].shape[1]),
         max_output_, float(iou_threshold_), true, nullptr, nullptr},
        decay_,
        float(sigma_),
        float(min_score_),
        split_threshold_,
        static_cast<float*>(output.data),
        static_cast<nms::Key*>(context.workspace)};
    (context.device == ROIDEPLOY_CUDA ? cuda::soften : cpu::soften)(problem, context);
  }

 private:
  int max_output_ = 0, decay_ = nms::kLinear, split_threshold_ = 10000;
  double iou_threshold_ = 0, sigma_ = 0.5, min_score_ = 1e-3;
};

}  // namespace roideploy
