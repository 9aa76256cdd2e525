"""A deformable convolution as parts, each of which is one DeformIm2Col and one product.

All the samples at once would take as much memory as the input times the kernel's taps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

_BLOCK = 16  # channels that the kernels take together
_SAMPLES_PER_CHANNEL = 3  # the most that a part holds, at each output position
# A layer this wide lies deep in its network, where maps are small and one product is faster.
_WIDE, _SAMPLES_PER_WIDE_CHANNEL = 128, 9


@dataclass(frozen=True)
class Part:
    channels: range  # of the input
    filters: range  # the output channels that they feed
    groups: int


@dataclass(frozen=True)
class Convolution:
    channels: int
    weight_shape: Sequence[int]
    stride: Sequence[int]
    pads: Sequence[int]  # top, left, bottom, right
    dilation: Sequence[int]

    def __post_init__(self) -> None:
        shape = list(self.weight_shape)
        if len(shape) != 4 or 0 in shape:
            raise ValueError(f"weight has shape {shape}, but must be [O,C/groups,Kh,Kw], not empty")
        if self.channels == 0 or self.channels % shape[1]:
            raise ValueError(
                f"weight has shape {shape}, but its second axis must divide "
                f"the {self.channels} channels of input"
            )
        if shape[0] % self.groups:
            raise ValueError(
                f"weight has {shape[0]} filters, but must have a multiple of the {self.groups} "
                f"groups that it makes of the {self.channels} channels of input"
            )
        if (len(self.stride), len(self.pads), len(self.dilation)) != (2, 4, 2):
            raise ValueError("stride, padding and dilation must each be for a height and a width")

    @property
    def groups(self) -> int:
        return self.channels // self.weight_shape[1]

    def parts(self) -> list[Part]:
        """Without groups, their products are summed. With groups, they are concatenated."""
        filters, group_channels, height, width = self.weight_shape
        unit = _BLOCK if self.groups == 1 else group_channels
        units = -(-self.channels // unit)
        samples = _SAMPLES_PER_WIDE_CHANNEL if self.channels >= _WIDE else _SAMPLES_PER_CHANNEL
        max_units = max(samples * units // (height * width), 1)
        count = -(-units // max_units)
        parts = []
        for index in range(count):
            first, end = (units * n // count for n in (index, index + 1))
            channels = range(first * unit, min(end * unit, self.channels))
            if self.groups == 1:
                parts.append(Part(channels, range(filters), 1))
            else:
                own = range(first * filters // units, end * filters // units)
                parts.append(Part(channels, own, end - first))
        return parts

    def attributes(self, part: Part, channels_last: bool) -> dict[str, int]:
        """Those of the part's node, in the order of its description."""
        return {
            "kernel_height": self.weight_shape[2],
            "kernel_width": self.weight_shape[3],
            "stride_height": self.stride[0],
            "stride_width": self.stride[1],
            **dict(zip(("pad_top", "pad_left", "pad_bottom", "pad_right"), self.pads, strict=True)),
            "dilation_height": self.dilation[0],
            "dilation_width": self.dilation[1],
            "first_channel": part.channels.start,
            "channels": len(part.channels),
            "channels_last": int(channels_last),
        }
