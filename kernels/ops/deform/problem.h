// One call of DeformIm2Col, as its executors see it.
#pragma once

#include "core/numeric.h"

namespace roideploy::deform {

// The convolution along the height or the width.
struct Axis {
  int kernel = 0, stride = 1, pad_before = 0, pad_after = 0, dilation = 1;
  int cells = 0, outputs = 0;  // of the features, and of the offsets

  // Where a tap of an output lies before its offset moves it.
  ROIDEPLOY_HD int origin(int output, int tap) const {
    return output * stride - pad_before + tap * dilation;
  }
};

// A place in the output.
struct Position {
  int image, row, column;
};

// Channels of the features that are in one offset group, and so are sampled at the same places.
struct Run {
  int group, first, count;
};

template <class T>
ROIDEPLOY_HD T* element(const RoideployTensor& tensor, int image, int64_t channel, int row = 0,
                        int column = 0) {
  return static_cast<T*>(tensor.data) + image * tensor.strides[0] + channel * tensor.strides[1] +
         row * tensor.strides[2] + column * tensor.strides[3];
}

struct Problem {
  Axis y, x;
  int first_channel = 0, channels = 0;  // those that are sampled
  int channels_last = 0;                // of the columns
  int images = 0, group_channels = 0;
  RoideployTensor features{}, offsets{}, mask{};  // the mask may have no data

  ROIDEPLOY_HD int taps() const { return y.kernel * x.kernel; }
  ROIDEPLOY_HD int64_t positions() const { return int64_t(y.outputs) * x.outputs; }
  ROIDEPLOY_HD int64_t cells() const { return int64_t(y.cells) * x.cells; }

  // The index runs over all images.
  ROIDEPLOY_HD Position position(int64_t index) const {
    const int64_t line = index / x.outputs;
    return {int(line / y.outputs), int(line % y.outputs), int(index % x.outputs)};
  }

  // The mask's channel for a tap. The offsets' are twice that for y, and the next for x.
  ROIDEPLOY_HD int64_t plane(int group, int tap) const { return int64_t(group) * taps() + tap; }

  // ---- The columns: [N, channels, taps, Ho, Wo] or [N, Ho, Wo, taps, channels] ----

  ROIDEPLOY_HD int64_t channel_step() const { return channels_last ? 1 : taps() * positions(); }
  ROIDEPLOY_HD int64_t position_step() const {
    return channels_last ? int64_t(taps()) * channels : 1;
  }
  ROIDEPLOY_HD int64_t column_at(Position at, int tap, int channel) const {
    return at.image * positions() * taps() * channels +
           (int64_t(at.row) * x.outputs + at.column) * position_step() +
           tap * (channels_last ? channels : positions()) +
           (channel - first_channel) * channel_step();
  }

  // ---- The sampled channels, cut at the offset groups' ends and into runs of at most `width` ----

  ROIDEPLOY_HD int groups() const {
    return (first_channel + channels - 1) / group_channels - first_channel / group_channels + 1;
  }
  ROIDEPLOY_HD int runs_per_group(int width) const {
    return divide_up(lesser(group_channels, channels), width);
  }
  ROIDEPLOY_HD int runs(int width) const { return groups() * runs_per_group(width); }

  // Runs of the first and of the last group may be empty.
  ROIDEPLOY_HD Run run(int index, int width) const {
    const int per_group = runs_per_group(width);
    const int group = first_channel / group_channels + index / per_group;
    const int end = lesser(first_channel + channels, (group + 1) * group_channels);
    const int start = greater(first_channel, group * group_channels);
    const int first = start + lesser(index % per_group * width, end - start);
    return {group, first, lesser(end - first, width)};
  }
  ROIDEPLOY_HD Run whole_group(int index) const { return run(index, channels); }
};

// Each is of the type Real<T>, and has no data if it is not wanted.
struct Gradients {
  RoideployTensor features{}, offsets{}, mask{};
};

}  // namespace roideploy::deform
