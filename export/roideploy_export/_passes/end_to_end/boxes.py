"""Takes boxes [B,D,columns] to the photo's pixels, as `roideploy._detector.results` does."""

import math

from roideploy._detector.rotated import CORNERS, NEARLY_UPRIGHT
from roideploy._detector.settings import Settings
from roideploy_export._passes.end_to_end.tensors import Tensor, join, where


def _wrapped(angles: Tensor, turn: float) -> Tensor:
    """From minus half a turn up to half a turn."""
    return angles - (angles / turn + 0.5).floor() * turn


def _rescale_rotated(boxes: Tensor, ratio: Tensor) -> Tensor:
    angles = boxes.part(4, 5)
    cos, sin = angles.apply("Cos"), angles.apply("Sin")
    x, y = ratio.take([0]), ratio.take([1])
    along, across = x * join(cos, sin), y * join(sin, cos)
    stretches = (along * along + across * across).apply("Sqrt")
    # ONNX has no atan2(x * sin, y * cos), but that is less than a right angle from the old angle.
    turns = ((x - y) * sin * cos / (y * cos * cos + x * sin * sin)).apply("Atan")
    angles = _wrapped(angles + turns, 2 * math.pi)
    return join(boxes.part(0, 2) * ratio, boxes.part(2, 4) * stretches, angles)


def _clip_if_upright(boxes: Tensor, limits: Tensor) -> Tensor:
    centres, sides, angles = boxes.part(0, 2), boxes.part(2, 4), boxes.part(4, 5)
    starts, ends = ((centres + sides * half).clip(0, limits) for half in (-0.5, 0.5))
    clipped = join((starts + ends) * 0.5, sides.at_most(ends - starts), angles)
    return where(abs(angles) <= NEARLY_UPRIGHT, clipped, boxes)


def in_photo(settings: Settings, boxes: Tensor, ratio: Tensor, limits: Tensor) -> Tensor:
    if settings.is_rotated:
        boxes = _rescale_rotated(boxes, ratio)
        return _clip_if_upright(boxes, limits) if settings.framework == "detectron2" else boxes
    boxes = boxes * join(ratio, ratio)
    return boxes.clip(0, join(limits, limits)) if settings.framework == "detectron2" else boxes


def has_area(settings: Settings, boxes: Tensor) -> Tensor:
    sides = boxes.part(2, 4) if settings.is_rotated else boxes.part(2, 4) - boxes.part(0, 2)
    return sides.take(0, 2).at_most(sides.take(1, 2)) > 0


def corners(boxes: Tensor) -> Tensor:
    cos, sin = boxes.part(4, 5).apply("Cos"), boxes.part(4, 5).apply("Sin")
    along, across = boxes.part(2, 3) * CORNERS[:, 0], boxes.part(3, 4) * CORNERS[:, 1]
    x, y = along * cos - across * sin, along * sin + across * cos
    return boxes.part(0, 2).new_axes(2) + join(x.new_axes(3), y.new_axes(3))


def in_degrees(boxes: Tensor) -> Tensor:
    return join(boxes.part(0, 4), _wrapped(boxes.part(4, 5) * (-180 / math.pi), 360))
