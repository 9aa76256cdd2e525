"""Rotated boxes: cx, cy, w, h and clockwise radians."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from roideploy._detector.rotated import NEARLY_UPRIGHT
from roideploy_export._detectors.boxes import Coding, centre_and_size, clip_corners
from roideploy_export._graph.arctangent import arctangent

_QUARTER_TURN = math.pi / 2


@dataclass(frozen=True)
class AngleRange:
    start: float
    period: float

    def wrap(self, angles: Tensor) -> Tensor:
        return angles - ((angles - self.start) / self.period).floor() * self.period


WHOLE_TURN = AngleRange(-math.pi, 2 * math.pi)


def _turned(vectors: Tensor, angles: Tensor) -> Tensor:
    x, y, cos, sin = vectors[..., :1], vectors[..., 1:], angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], -1)


def _swapped_where(swaps: Tensor, size: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """The same rectangles, with their sides exchanged and a quarter turn added."""
    exchanged = torch.cat([size[..., 1:], size[..., :1]], -1)
    return torch.where(swaps, exchanged, size), torch.where(swaps, angles + _QUARTER_TURN, angles)


def shorter_rotated_side(boxes: Tensor) -> Tensor:
    return boxes[..., 2:4].amin(-1)


def unclipped(boxes: Tensor, _image_sizes: Tensor) -> Tensor:
    return boxes


def clip_centres(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    last_pixels = image_sizes.float()[:, None, [1, 0]] - 1
    return torch.cat([torch.minimum(boxes[..., :2].clamp(min=0), last_pixels), boxes[..., 2:]], -1)


def clip_nearly_upright(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """Any other would have to change its angle, or lose a part that lies in the image."""
    centre, size, angles = boxes[..., :2], boxes[..., 2:4], boxes[..., 4:]
    corners = clip_corners(torch.cat([centre - size / 2, centre + size / 2], -1), image_sizes)
    new_centre, new_size = centre_and_size(corners)
    clipped = torch.cat([new_centre, torch.minimum(size, new_size), angles], -1)
    return torch.where(angles.abs() <= float(NEARLY_UPRIGHT), clipped, boxes)


def outline_in_photo(boxes: Tensor, photo_ratios: Tensor | None) -> Tensor:
    if photo_ratios is None:
        return boxes
    ratio, angles = photo_ratios[:, None], boxes[..., 4:]
    along, across = (
        ratio * torch.cat(parts, -1)
        for parts in ([angles.cos(), angles.sin()], [angles.sin(), angles.cos()])
    )
    stretches = torch.stack([along, across], -2).square().sum(-1).sqrt()
    # Half a turn changes no outline.
    new_angles = arctangent(across[..., :1] / across[..., 1:])
    return torch.cat([boxes[..., :2] * ratio, boxes[..., 2:4] * stretches, new_angles], -1)


@dataclass(frozen=True)
class RotatedBoxes:
    """A fifth delta turns the box. An upright reference has an angle of 0."""

    coding: Coding
    angle_unit: float  # in clockwise radians, after the coding
    angles: AngleRange | None
    clip: Callable[[Tensor, Tensor], Tensor]
    shifts_along_box: bool = False  # and not along the image's axes
    widest_first: bool = False

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        deltas = self.coding.unscaled(deltas)
        turn = deltas[..., 4:] * self.angle_unit
        if int(references.shape[-1]) == 4:
            (centre, size), angles = centre_and_size(references), turn
        else:
            centre, size = references[..., :2], references[..., 2:4]
            angles = references[..., 4:] + turn
        if self.shifts_along_box:
            centre = centre + _turned(deltas[..., :2] * size, references[..., 4:])
        else:
            centre = centre + self.coding.shift(deltas, size)
        size = self.coding.new_size(deltas, size)
        if self.widest_first:
            size, angles = _swapped_where(size[..., :1] <= size[..., 1:], size, angles)
        return torch.cat([centre, size, self.angles.wrap(angles) if self.angles else angles], -1)

    def shorter_side(self, boxes: Tensor) -> Tensor:
        return shorter_rotated_side(boxes)

    def outline(self, boxes: Tensor, photo_ratios: Tensor | None, /) -> Tensor:
        return outline_in_photo(boxes, photo_ratios)


@dataclass(frozen=True)
class MidpointBoxes:
    """Oriented R-CNN's proposals. Two more deltas slide the midpoints of an upright box's sides."""

    coding: Coding
    angles: AngleRange  # the width is the longer side, unless the period is a quarter turn

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        deltas, (centre, size) = self.coding.unscaled(deltas), centre_and_size(references)
        centre, size = centre + self.coding.shift(deltas, size), self.coding.new_size(deltas, size)
        slides = deltas[..., 4:].clamp(-0.5, 0.5) * size
        top = torch.cat([slides[..., :1], -size[..., 1:] / 2], -1)
        right = torch.cat([size[..., :1] / 2, slides[..., 1:]], -1)
        # With both diagonals as long as the longer one, the four points make a rectangle.
        reaches = _length(top), _length(right)
        top, right = (
            point * (torch.maximum(*reaches) / reach)
            for point, reach in zip((top, right), reaches, strict=True)
        )
        first, second = right - top, right + top
        is_longer = _length(first) > _length(second)
        long, short = torch.where(is_longer, first, second), torch.where(is_longer, second, first)
        size = torch.cat([_length(long), _length(short)], -1)
        angles = arctangent(long[..., 1:] / long[..., :1])
        if self.angles.period < math.pi:
            half_turn = AngleRange(self.angles.start, math.pi)
            is_outside = half_turn.wrap(angles) >= self.angles.start + self.angles.period
            size, angles = _swapped_where(is_outside, size, angles)
        return torch.cat([centre, size, self.angles.wrap(angles)], -1)

    def clip(self, boxes: Tensor, _image_sizes: Tensor, /) -> Tensor:
        return boxes

    def shorter_side(self, boxes: Tensor) -> Tensor:
        return shorter_rotated_side(boxes)

    def outline(self, boxes: Tensor, _photo_ratios: Tensor | None, /) -> Tensor:
        """The upright box that encloses it."""
        cos, sin = boxes[..., 4:].cos().abs(), boxes[..., 4:].sin().abs()
        width, height = boxes[..., 2:3], boxes[..., 3:4]
        half = torch.cat([width * cos + height * sin, width * sin + height * cos], -1) / 2
        return torch.cat([boxes[..., :2] - half, boxes[..., :2] + half], -1)


def _length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True).sqrt()
