"""Gliding Vertex, which slides the corners of an upright box along its sides."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from roideploy_export._detectors.boxes import UprightBoxes
from roideploy_export._detectors.rotated_boxes import outline_in_photo, shorter_rotated_side
from roideploy_export._graph.arctangent import arctangent

# Around three of the points, several rectangles are as small, and OpenCV's choice is a matter of
# rounding. Of those within this share of the least area, the one on the first edge is taken.
AREA_TIE = 1e-5
UPRIGHT = 1e-4  # an angle that is so near to 0 becomes -π/2, as 0 does


@dataclass(frozen=True)
class GlidingBoxes:
    """The result is the least rectangle around the four points, with an angle from -π/2 up to 0.

    After the upright box's four deltas come the four slides, as shares of its sides, and the share
    of its area that the object fills. The points follow the clipping, so `clip` places them.
    """

    upright: UprightBoxes
    max_share: float  # above which a box stays upright

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        slides = torch.where(deltas[..., 8:] > self.max_share, 0.0, deltas[..., 4:8])
        return torch.cat([self.upright.decode(deltas[..., :4], references), slides], -1)

    def clip(self, boxes: Tensor, image_sizes: Tensor, /) -> Tensor:
        x1, y1, x2, y2 = self.upright.clip(boxes[..., :4], image_sizes).split(1, -1)
        top, right, bottom, left = boxes[..., 4:].split(1, -1)
        width, height, zero = x2 - x1, y2 - y1, x1 * 0
        xs = torch.cat([width * top, width, width - width * bottom, zero], -1)
        ys = torch.cat([zero, height * right, height, height - height * left], -1)

        # The rectangle has a side on one of the edges. Each is turned by quarters to (run, -rise).
        runs = torch.cat([right, bottom, left, top], -1) * torch.cat([height, width] * 2, -1)
        rises = (1 - boxes[..., 4:]) * torch.cat([width, height] * 2, -1)
        is_slanted = rises > runs * UPRIGHT
        runs, rises = torch.where(is_slanted, runs, 0.0), torch.where(is_slanted, rises, 1.0)
        lengths = (runs.square() + rises.square()).sqrt()
        cos, sin = runs / lengths, -rises / lengths

        def extent(along_x: Tensor, along_y: Tensor) -> tuple[Tensor, Tensor]:
            places = along_x[..., None] * xs[..., None, :] + along_y[..., None] * ys[..., None, :]
            first, last = places.amin(-1), places.amax(-1)
            return (first + last) / 2, last - first

        (u, along), (v, across) = extent(cos, sin), extent(-sin, cos)
        areas = along * across
        is_least = areas <= areas.amin(-1, keepdim=True) * (1 + AREA_TIE)
        least = (is_least.float() * torch.arange(4, 0, -1, device=boxes.device)).argmax(-1, True)
        x, y, along, across, slope = (
            values.gather(-1, least)
            for values in (u * cos - v * sin, u * sin + v * cos, along, across, runs / rises)
        )
        return torch.cat([x1 + x, y1 + y, along, across, arctangent(slope) - math.pi / 2], -1)

    def shorter_side(self, boxes: Tensor) -> Tensor:
        return shorter_rotated_side(boxes)

    def outline(self, boxes: Tensor, photo_ratios: Tensor | None, /) -> Tensor:
        return outline_in_photo(boxes, photo_ratios)
