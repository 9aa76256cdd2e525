"""Takes boxes [B,D,columns] to the photo's pixels, as `roideploy._detector.results` does."""

import math

from roideploy._detector.rotated import CORNERS, NEARLY_UPRIGHT
from roideploy._detector.settings import Settings
from roideploy_export._graph.arctangent import arctangent
from roideploy_export._graph.tensor import Tensor, join, where


def _wrapped(angles: Tensor, turn: float) -> Tensor:
    """From minus half a turn up to half a turn."""
    return angles - (angles / turn + 0.5).floor() * turn


def _rescale_rotated(boxes: Tensor, ratio: Tensor) -> Tensor:
    angles = boxes.columns(4, 5)
    cos, sin = angles.apply("Cos"), angles.apply("Sin")
    x, y = ratio.gather([0]), ratio.gather([1])
    along, across = x * join(cos, sin), y * join(sin, cos)
    stretches = (along * along + across * across).sqrt()
    # ONNX has no atan2(x * sin, y * cos), but that is less than a right angle from the old angle.
    turns = arctangent((x - y) * sin * cos / (y * cos * cos + x * sin * sin))
    angles = _wrapped(angles + turns, 2 * math.pi)
    return join(boxes.columns(0, 2) * ratio, boxes.columns(2, 4) * stretches, angles)


def _clip_if_upright(boxes: Tensor, limits: Tensor) -> Tensor:
    centres, sides, angles = boxes.columns(0, 2), boxes.columns(2, 4), boxes.columns(4, 5)
    starts, ends = ((centres + sides * half).clip(0, limits) for half in (-0.5, 0.5))
    clipped = join((starts + ends) * 0.5, sides.at_most(ends - starts), angles)
    return where(abs(angles) <= NEARLY_UPRIGHT, clipped, boxes)


def in_photo(settings: Settings, boxes: Tensor, ratio: Tensor, limits: Tensor) -> Tensor:
    if settings.is_rotated:
        boxes = _rescale_rotated(boxes, ratio)
        return _clip_if_upright(boxes, limits) if settings.clips_in_photo else boxes
    boxes = boxes * join(ratio, ratio)
    return boxes.clip(0, join(limits, limits)) if settings.clips_in_photo else boxes


def in_resized(settings: Settings, boxes: Tensor, ratio: Tensor) -> Tensor:
    """The way in, for given boxes."""
    inverse = 1 / ratio
    return (
        _rescale_rotated(boxes, inverse) if settings.is_rotated else boxes * join(inverse, inverse)
    )


def has_area(settings: Settings, boxes: Tensor) -> Tensor:
    sides = boxes.columns(2, 4)
    if not settings.is_rotated:
        sides = sides - boxes.columns(0, 2)
    return sides.gather(0, 2).at_most(sides.gather(1, 2)) > 0


def corners(boxes: Tensor) -> Tensor:
    cos, sin = boxes.columns(4, 5).apply("Cos"), boxes.columns(4, 5).apply("Sin")
    along, across = boxes.columns(2, 3) * CORNERS[:, 0], boxes.columns(3, 4) * CORNERS[:, 1]
    x, y = along * cos - across * sin, along * sin + across * cos
    return boxes.columns(0, 2).unsqueeze(2) + join(x.unsqueeze(3), y.unsqueeze(3))


def in_radians(settings: Settings, given: Tensor) -> Tensor:
    if settings.box_convention != "degrees":
        return given
    return join(given.columns(0, 4), given.columns(4, 5) * (-math.pi / 180))


def in_degrees(boxes: Tensor) -> Tensor:
    return join(boxes.columns(0, 4), _wrapped(boxes.columns(4, 5) * (-180 / math.pi), 360))
