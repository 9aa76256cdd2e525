#include "ops/pooling/quantized.h"

#include "core/error.h"

namespace roideploy {
namespace {

// The same inputs, with each level seen as [N,C,H,W].
struct ChannelsFirst {
  Tensor tensors[ROIDEPLOY_MAX_INPUTS];
  int count;

  explicit ChannelsFirst(Inputs inputs) : count(inputs.count) {
    std::copy_n(inputs.tensors, count, tensors);
    for (Tensor* level = tensors + 1; level < tensors + count; ++level) {
      std::rotate(level->shape + 1, level->shape + 3, level->shape + 4);
      std::rotate(level->strides + 1, level->strides + 3, level->strides + 4);
    }
  }

  Inputs inputs() const { return {tensors, count}; }
};

}  // namespace

void QuantizedMultiScaleRoIAlign::attributes(Attributes& attributes) {
  PoolingOperator::attributes(attributes);
  Quantization& own = quantization_;
  attributes.numbers("level_scales", own.scales, scale_count_, kMaxLevels, kPositive, kRequired);
  attributes.numbers("level_zero_points", own.zero_points, zero_point_count_, kMaxLevels,
                     kNotNegative, kRequired);
  attributes.number("output_scale", own.output_scale, kPositive, kRequired);
  attributes.integer("output_zero_point", own.output_zero_point, 0, UINT8_MAX, kRequired);
}

RoideployShape QuantizedMultiScaleRoIAlign::output_shape() const {
  return {4,
          {input_axis(0, 0), constant_axis(unbound_.output.height),
           constant_axis(unbound_.output.width), input_axis(1, 3)}};
}

void QuantizedMultiScaleRoIAlign::check(Inputs inputs) const {
  const int levels = inputs.count - 1;
  if (scale_count_ != levels || zero_point_count_ != levels) {
    refuse("got ", levels, " levels, but level_scales has ", scale_count_,
           " values and level_zero_points has ", zero_point_count_);
  }
  for (int n = 0; n < levels; ++n)
    expect_rank(inputs[1 + n], join("levels[", n, "]"), 4, "[N,H,W,C]");
  PoolingOperator::check(ChannelsFirst(inputs).inputs());
}

void QuantizedMultiScaleRoIAlign::forward(Inputs inputs, const Tensor& output,
                                          const Context& context, int) const {
  if (context.device != ROIDEPLOY_CPU) refuse("runs only on a CPU");
  const Problem problem = bind(ChannelsFirst(inputs).inputs());
  for (int n = 0; n < inputs.count - 1; ++n) {
    if (problem.levels[n].channel != 1) refuse("the channels of levels[", n, "] must be adjacent");
  }
  cpu::pool_quantized(problem, quantization_, static_cast<uint8_t*>(output.data), context);
}

}  // namespace roideploy
