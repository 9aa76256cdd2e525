"""Upright boxes: x1, y1, x2, y2."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Coding:
    """How deltas move a box's centre and scale its sides."""

    weights: Sequence[float]  # divide the deltas
    max_log_scale: float
    min_log_scale: float | None = None
    means: Sequence[float] = ()  # are added after that
    max_shift: float | None = None  # of the centre, in pixels

    def unscaled(self, deltas: Tensor) -> Tensor:
        deltas = deltas / torch.tensor(self.weights, device=deltas.device)
        if any(self.means):
            deltas = deltas + torch.tensor(self.means, device=deltas.device)
        return deltas

    def shift(self, unscaled: Tensor, size: Tensor) -> Tensor:
        shift = unscaled[..., :2] * size
        return shift if self.max_shift is None else shift.clamp(-self.max_shift, self.max_shift)

    def new_size(self, unscaled: Tensor, size: Tensor) -> Tensor:
        return unscaled[..., 2:4].clamp(self.min_log_scale, self.max_log_scale).exp() * size


def centre_and_size(upright: Tensor) -> tuple[Tensor, Tensor]:
    size = upright[..., 2:] - upright[..., :2]
    return upright[..., :2] + 0.5 * size, size


def clip_corners(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    limits = image_sizes.float()[:, None, [1, 0, 1, 0]]
    return torch.minimum(boxes.clamp(min=0), limits)


@dataclass(frozen=True)
class UprightBoxes:
    coding: Coding
    clips: bool = True
    # Whether the corners stand for whole pixels that belong to the box, as in the first R-CNNs.
    is_inclusive: bool = False

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        deltas, (centre, size) = self.coding.unscaled(deltas), centre_and_size(references)
        size = size + 1 if self.is_inclusive else size
        new_centre = self.coding.shift(deltas, size) + centre
        half = 0.5 * self.coding.new_size(deltas, size)
        return torch.cat([new_centre - half, new_centre + half], -1)

    def clip(self, boxes: Tensor, image_sizes: Tensor) -> Tensor:
        limits = image_sizes - 1 if self.is_inclusive else image_sizes
        return clip_corners(boxes, limits) if self.clips else boxes

    def shorter_side(self, boxes: Tensor) -> Tensor:
        return (boxes[..., 2:] - boxes[..., :2]).amin(-1)

    def outline(self, boxes: Tensor, _photo_ratios: Tensor | None, /) -> Tensor:
        return boxes
