"""Rotated boxes: cx, cy, w, h and an angle.

A graph's angles are in radians, and turn clockwise in a picture whose y axis points down.
"""

import numpy as np

from roideploy._core.arrays import Array

NEARLY_UPRIGHT = np.radians(1)  # detectron2 clips only such boxes
CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]], np.float32)


def corners(boxes: Array) -> Array:
    """From [...,5] to [...,4,2]: clockwise, from the one that is top left at an angle of 0."""
    cos, sin = np.cos(boxes[..., 4:]), np.sin(boxes[..., 4:])
    along, across = CORNERS[:, 0] * boxes[..., 2:3], CORNERS[:, 1] * boxes[..., 3:4]
    turned = np.stack([along * cos - across * sin, along * sin + across * cos], -1)
    return np.asarray(boxes[..., None, :2] + turned)


def rescaled(boxes: Array, ratio: Array) -> Array:
    """As detectron2 and mmrotate do it, by a ratio along x and one along y."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    stretches = np.hypot(ratio[0] * cos, ratio[1] * sin), np.hypot(ratio[0] * sin, ratio[1] * cos)
    angles = np.arctan2(ratio[0] * sin, ratio[1] * cos)
    return np.column_stack([boxes[:, :2] * ratio, boxes[:, 2:4] * np.stack(stretches, 1), angles])


def clip_if_upright(boxes: Array, limits: Array) -> Array:
    """`limits` are the picture's width and height."""
    centres, sides = boxes[:, :2], boxes[:, 2:4]
    starts, ends = ((centres + half * sides).clip(0, limits) for half in (-0.5, 0.5))
    clipped = np.hstack([(starts + ends) / 2, np.minimum(sides, ends - starts), boxes[:, 4:]])
    return np.where(np.abs(boxes[:, 4:]) <= NEARLY_UPRIGHT, clipped, boxes).astype(np.float32)


def from_upright(boxes: Array) -> Array:
    starts, ends = boxes[:, :2], boxes[:, 2:]
    return np.hstack([(starts + ends) / 2, ends - starts, np.zeros((len(boxes), 1), boxes.dtype)])


def in_convention(boxes: Array, convention: str, like: float = 0.0) -> Array:
    """The same rectangles, as that convention numbers them.

    detectron2's leaves the choice open, and gets the angle that is nearest to `like`.
    """
    quarter, angles = np.pi / 2, boxes[:, 4]
    start = {"le90": -quarter, "le135": -quarter / 2, "oc": -quarter}.get(
        convention, like - quarter / 2
    )
    if convention in ("le90", "le135"):  # whose width is the longer side
        swaps = boxes[:, 2] < boxes[:, 3]
        turns = swaps - 2 * np.floor((angles + swaps * quarter - start) / np.pi)
    else:
        turns = -np.floor((angles - start) / quarter)
    sides = np.where(turns[:, None] % 2, boxes[:, [3, 2]], boxes[:, 2:4])
    return np.column_stack([boxes[:, :2], sides, angles + turns * quarter]).astype(boxes.dtype)


def from_degrees(boxes: Array) -> Array:
    """From detectron2's."""
    return np.hstack([boxes[:, :4], np.radians(-boxes[:, 4:])])


def in_degrees(boxes: Array) -> Array:
    """detectron2's, which turn the other way, from -180 up to 180."""
    return np.hstack([boxes[:, :4], (180 - np.degrees(boxes[:, 4:])) % 360 - 180])
