#include "ops/deform/deform_im2col.h"

#include "ops/deform/executors.h"

namespace roideploy {
namespace {

enum { kFeatures, kOffsets, kMask };

// With these limits, a tap's origin and the number of a run of channels fit an int.
constexpr int kMaxKernelSide = 256;
constexpr int kMaxStep = 1 << 16;  // for strides, pads and dilations
constexpr int kMaxSide = 1 << 24;  // float32 holds each cell's number
constexpr int kMaxChannels = 1 << 24;

// How many outputs a convolution has along an axis, or -1 if the number of cells is unknown.
int64_t output_length(const deform::Axis& axis, int64_t cells) {
  if (cells < 0) return -1;
  const int64_t reach = int64_t(axis.kernel - 1) * axis.dilation + 1;
  const int64_t room = cells + axis.pad_before + axis.pad_after - reach;
  return room < 0 ? 0 : room / axis.stride + 1;
}

std::string axis_text(int64_t length, const char* name) {
  return length < 0 ? name : std::to_string(length);
}

void check_mask(const Tensor& mask, const Tensor& offsets) {
  const char* const form = "[N,groups*taps,Ho,Wo]";
  expect_rank(mask, "mask", 4, form);
  for (int axis = 0; axis < 4; ++axis) {
    if (differ(length(mask, axis) * (axis == 1 ? 2 : 1), length(offsets, axis)))
      refuse_shape(mask, "mask", join(form, ", beside offsets of ", shape_text(offsets)));
  }
}

}  // namespace

void DeformIm2Col::attributes(Attributes& attributes) {
  deform::Axis &y = unbound_.y, &x = unbound_.x;
  attributes.integer("kernel_height", y.kernel, 1, kMaxKernelSide, kRequired);
  attributes.integer("kernel_width", x.kernel, 1, kMaxKernelSide, kRequired);
  attributes.integer("stride_height", y.stride, 1, kMaxStep);
  attributes.integer("stride_width", x.stride, 1, kMaxStep);
  attributes.integer("pad_top", y.pad_before, 0, kMaxStep);
  attributes.integer("pad_left", x.pad_before, 0, kMaxStep);
  attributes.integer("pad_bottom", y.pad_after, 0, kMaxStep);
  attributes.integer("pad_right", x.pad_after, 0, kMaxStep);
  attributes.integer("dilation_height", y.dilation, 1, kMaxStep);
  attributes.integer("dilation_width", x.dilation, 1, kMaxStep);
  attributes.integer("first_channel", unbound_.first_channel, 0, kMaxChannels);
  attributes.integer("channels", unbound_.channels, 1, kMaxChannels, kRequired);
  attributes.flag("channels_last", unbound_.channels_last);
}

RoideployShape DeformIm2Col::output_shape() const {
  const RoideployAxis images = input_axis(kFeatures, 0);
  const RoideployAxis height = input_axis(kOffsets, 2), width = input_axis(kOffsets, 3);
  const RoideployAxis depth = constant_axis(int64_t(unbound_.channels) * unbound_.taps());
  if (unbound_.channels_last) return {4, {images, height, width, depth}};
  return {4, {images, depth, height, width}};
}

void DeformIm2Col::check(Inputs inputs) const {
  check_features(inputs[kFeatures]);
  check_offsets(inputs[kOffsets], inputs[kFeatures]);
  if (inputs.count > kMask) check_mask(inputs[kMask], inputs[kOffsets]);
}

void DeformIm2Col::check_features(const Tensor& features) const {
  expect_rank(features, "features", 4, "[N,C,H,W]");
  const int64_t channels = length(features, 1), end = unbound_.first_channel + unbound_.channels;
  if (channels >= 0 && channels < end) {
    refuse("features has ", channels, " channels, but first_channel and channels need ", end);
  }
  for (int axis = 2; axis < 4; ++axis) {
    const int64_t cells = length(features, axis);
    if (cells == 0 || cells > kMaxSide)
      refuse_shape(features, "features", join("[N,C,H,W] with H and W from 1 to ", kMaxSide));
    if (output_length(axis == 2 ? unbound_.y : unbound_.x, cells) == 0)
      refuse_shape(features, "features", "as large as the dilated kernel, once it is padded");
  }
}

void DeformIm2Col::check_offsets(const Tensor& offsets, const Tensor& features) const {
  expect_rank(offsets, "offsets", 4, "[N,groups*taps*2,Ho,Wo]");
  const int64_t images = length(features, 0), planes = length(offsets, 1);
  const int64_t height = output_length(unbound_.y, length(features, 2));
  const int64_t width = output_length(unbound_.x, length(features, 3));
  const int per_group = 2 * unbound_.taps();
  if (differ(length(offsets, 0), images) || differ(length(offsets, 2), height) ||
      differ(length(offsets, 3), width) || planes == 0 || (planes > 0 && planes % per_group != 0)) {
    refuse_shape(
        offsets, "offsets",
        join("[", axis_text(images, "N"), ",groups*", per_group, ",", axis_text(height, "Ho"), ",",
             axis_text(width, "Wo"), "], beside features of ", shape_text(features)));
  }
  const int64_t channels = length(features, 1);
  if (planes > 0 && channels > 0 && channels % (planes / per_group) != 0) {
    refuse("offsets has ", planes / per_group, " groups, but they must divide the ", channels,
           " channels of features");
  }
}

deform::Problem DeformIm2Col::bind(Inputs inputs) const {
  deform::Problem problem = unbound_;
  const Tensor& features = problem.features = inputs[kFeatures];
  const Tensor& offsets = problem.offsets = inputs[kOffsets];
  if (inputs.count > kMask) problem.mask = inputs[kMask];
  problem.images = int(features.shape[0]);
  problem.group_channels = int(features.shape[1] / (offsets.shape[1] / (2 * problem.taps())));
  problem.y.cells = int(features.shape[2]);
  problem.x.cells = int(features.shape[3]);
  problem.y.outputs = int(offsets.shape[2]);
  problem.x.outputs = int(offsets.shape[3]);
  return problem;
}

void DeformIm2Col::forward(Inputs inputs, const Tensor& output, const Context& context, int) const {
  const auto run = context.device == ROIDEPLOY_CUDA ? cuda::deform_forward : cpu::deform_forward;
  run(bind(inputs), output.data, context);
}

void DeformIm2Col::backward(Inputs inputs, const Tensor& output_gradient, Inputs gradients,
                            const Context& context) const {
  const deform::Gradients wanted{gradients[kFeatures], gradients[kOffsets],
                                 inputs.count > kMask ? gradients[kMask] : Tensor{}};
  const auto run = context.device == ROIDEPLOY_CUDA ? cuda::deform_backward : cpu::deform_backward;
  run(bind(inputs), output_gradient.data, wanted, context);
}

}  // namespace roideploy
