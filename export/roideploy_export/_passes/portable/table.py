"""Reads feature maps at any positions, by gathering the rows of a channels-last table.

GridSample would round each position once more as it is normalised, and takes no image index.
"""

from collections.abc import Sequence
from typing import NamedTuple

from roideploy_export._graph.tensor import FLOAT, INT, Length, Tensor, concat
from roideploy_export._passes.portable.arithmetic import Real

OFF_THE_MAP = -2.0  # a position that reads nothing


class Plane(NamedTuple):
    """Where in a table the cells of one image lie, or those of one of its blocks of channels."""

    start: Tensor
    height: Tensor
    width: Tensor


def cell_rows(features: Tensor, blocks: Length = 1, groups: int = 1) -> Tensor:
    """From [N, blocks × E × groups, H, W] to [N × blocks × groups × H × W, E]."""
    images, channels, height, width = features.lengths(4)
    planes, depth, cells = images * blocks, channels // blocks // groups, height * width * groups
    rows = features.cast(FLOAT).view(planes, depth, cells).transpose(0, 2, 1)
    return rows.view(planes * cells, depth)


class _Neighbour(NamedTuple):
    cell: Tensor
    weight: Tensor
    is_read: Tensor  # 0 or 1


def _neighbours(position: Tensor, size: Tensor) -> list[_Neighbour]:
    low = position.floor()
    fraction, cell = position - low, low.cast(INT)
    has_high = (fraction > 0) & (low + 1 < size.cast(FLOAT))
    return [
        _Neighbour(cell, 1 - fraction, (low >= 0).cast(INT)),
        _Neighbour(cell + 1, fraction, has_high.cast(INT)),
    ]


class Table:
    """What is not read comes from a row of zeros, so its NaN or infinity does not spread."""

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self.depth = parts[0].lengths(2)[1]
        self._rows = concat([parts[0].builder.constant(0).expand(1, self.depth), *parts])

    def nearest(self, plane: Plane, y: Tensor, x: Tensor, is_read: Tensor) -> Tensor:
        """The cells at whole positions. The channels are a new last axis."""
        cell = plane.start + 1 + y.cast(INT) * plane.width + x.cast(INT)
        return self._rows.gather(cell * is_read.cast(INT))

    def bilinear(self, plane: Plane, y: Tensor, x: Tensor, factor: Real = 1) -> Tensor:
        """With zeros around the map. Positions are from -1 to before its size, or OFF_THE_MAP."""
        columns = _neighbours(x, plane.width)
        corners = []
        for row in _neighbours(y, plane.height):
            first = plane.start + 1 + row.cell * plane.width
            for column in columns:
                cells = self._rows.gather((first + column.cell) * (row.is_read * column.is_read))
                corners.append(cells * (row.weight * column.weight * factor).unsqueeze(-1))
        return corners[0] + corners[1] + corners[2] + corners[3]
