"""RoIAlign's grid of samples, which its relatives share."""

from typing import NamedTuple

import numpy as np

from roideploy_export._graph.builder import Builder
from roideploy_export._graph.tensor import Tensor, where
from roideploy_export._passes.portable.arithmetic import Real, divide, round_half_away
from roideploy_export._passes.portable.bins import Line
from roideploy_export._passes.portable.boxes import Attributes

_UNCOUNTABLE = 2.0**23  # float32 cannot place so many samples


class Axis(NamedTuple):
    """One of the output's two."""

    bins: int
    numbers: Tensor  # from 0 on, along that axis of [K,C,Ph,Pw]


def output_axes(builder: Builder, attributes: Attributes) -> tuple[Axis, Axis]:
    height, width = attributes["output_height"], attributes["output_width"]
    rows = builder.constant(np.arange(height).reshape(1, 1, -1, 1))
    columns = builder.constant(np.arange(width).reshape(1, 1, 1, -1))
    return Axis(height, rows), Axis(width, columns)


def grid_line(
    axis: Axis, start: Tensor, length: Tensor, ratio: int, low: Real, high: Tensor
) -> Line:
    """Of adaptive samples it keeps those from `low` to `high`, and one more on each side."""
    extent = divide(length, axis.bins)
    base = start + axis.numbers * extent
    if ratio > 0:
        return Line(base, 0.5, extent, ratio, ratio, 1 / ratio)
    count = extent.ceil().at_least(0)
    divisor = count.at_least(1)
    weight = divisor.reciprocal()

    # Uncountably many are one cell apart, so they can begin again just before the map.
    huge, behind = count >= _UNCOUNTABLE, base - low
    stop = base + extent
    base = where(huge & (behind < 0), behind - behind.ceil() + (low - 1), base)
    count = where(huge, round_half_away(stop - base).at_least(0), count)
    extent, divisor = where(huge, 1, extent), where(huge, 1, divisor)

    density = divide(extent, divisor).at_least(0.5).reciprocal()  # only a lone sample is closer
    first = (((low - base) * density).floor() - 1).clip(0, count)
    end = (((high - base) * density).ceil() + 1).clip(first, count)
    return Line(
        base, first + 0.5, extent, divisor, (end - first).at_most(2 * (high - low) + 8), weight
    )
