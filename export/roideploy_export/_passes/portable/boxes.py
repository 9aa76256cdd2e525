"""The rows of a pooling's boxes: which are pooled, on which level, and in whose cells.

Each tensor has a row for each box, and the shape [K,1,1,1].
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, concat, where
from roideploy_export._passes.portable.arithmetic import Real
from roideploy_export._passes.portable.table import Plane

Attributes = Mapping[str, Any]

_FARTHEST = 2.0**100  # sums of such ends do not overflow


def scaled(coordinate: Tensor, scale: Real) -> Tensor:
    return (coordinate * scale).apply("Clip", -_FARTHEST, _FARTHEST)


@dataclass(frozen=True)
class Boxes:
    live: Tensor  # the rows that are pooled. The others have zeros for an image and coordinates
    bad: Tensor  # those that give NaN, since standard nodes cannot raise an error
    image: Tensor
    coordinates: Sequence[Tensor]

    @property
    def fill(self) -> Tensor:
        """The result of the rows that are not pooled."""
        return where(self.bad, math.nan, 0)


def read_boxes(index: Tensor, coordinates: Tensor, columns: int, images: Tensor) -> Boxes:
    """`coordinates` is [K,columns,1,1]."""
    finite = coordinates.is_finite().cast(FLOAT).min(1, keepdims=True) > 0
    padding = index < 0
    live = ~padding & (index < images.cast(FLOAT)) & finite
    image = where(live, index, 0).cast(INT)
    return Boxes(live, ~(live | padding), image, where(live, coordinates, 0).split(columns, axis=1))


def read_rois(rois: Tensor, columns: int, features: Tensor) -> Boxes:
    """The image index comes before the `columns` coordinates."""
    rois = rois.unsqueeze(2, 3)
    return read_boxes(rois.slice(0, 1, 1), rois.slice(1, 2**31 - 1, 1), columns, features.length())


class Pyramid:
    """Boxes on their levels. An operator with one map has a pyramid of one level."""

    def __init__(
        self, attributes: Attributes, rois: Tensor, maps: Sequence[Tensor], rotated: bool = False
    ) -> None:
        self.maps = maps
        self.boxes = read_rois(rois, 5 if rotated else 4, maps[0])
        self.live = self.boxes.live
        self.level: Tensor | None = None
        scales = attributes.get("spatial_scales") or [attributes["spatial_scale"]]
        self.scale: Real = scales[0]
        if len(maps) > 1:
            x1, y1, x2, y2, *_ = self.boxes.coordinates
            area = x2 * y2 if rotated else (x2 - x1) * (y2 - y1)
            least = rois.builder.constant(attributes["level_areas"]).unsqueeze(1, 2)
            self.level = (area >= least).cast(INT).sum(1, keepdims=True)
            self.live = self.live & ~(area < 0)
            self.scale = rois.builder.constant(scales).gather(self.level)

    def _of_level(self, values: Sequence[Tensor]) -> Tensor:
        return values[0] if self.level is None else concat(values).gather(self.level)

    def plane(self, planes_in_image: Tensor | int = 1, within: Tensor | int = 0) -> Plane:
        """Where each box reads in a table of all the levels."""
        images, _, heights, widths = zip(*(level.lengths(4) for level in self.maps), strict=True)
        height, width = self._of_level(heights), self._of_level(widths)
        start = (self.boxes.image * planes_in_image + within) * (height * width)
        if self.level is not None:
            sizes = concat(heights) * concat(widths) * (images[0] * planes_in_image)
            start = start + (sizes.cumsum() - sizes).gather(self.level)
        return Plane(start, height, width)
