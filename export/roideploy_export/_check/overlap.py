"""The overlaps of upright boxes [...,4] or of rotated ones [...,5], in NumPy."""

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.rotated import corners


def is_rotated(boxes: Array) -> bool:
    return bool(boxes.shape[-1] == 5)


def sides(boxes: Array) -> Array:
    return boxes[..., 2:4] if is_rotated(boxes) else np.asarray(boxes[..., 2:] - boxes[..., :2])


def areas(boxes: Array) -> Array:
    return np.asarray(sides(boxes).clip(0).prod(-1))


def grown(boxes: Array, margins: Array) -> Array:
    """`margins` [...,4] move the sides outwards. A rotated box's opposite sides move alike."""
    if not is_rotated(boxes):
        return np.asarray(boxes + margins * np.array([-1, -1, 1, 1]))
    new_sides = (sides(boxes) + margins[..., :2] + margins[..., 2:]).clip(0)
    return np.concatenate([boxes[..., :2], new_sides, boxes[..., 4:]], -1)


def _rotated_intersections(boxes: Array, box: Array) -> Array:
    """In `box`'s own frame, moving an outline's points into it leaves the shared area enclosed."""
    cos, sin = np.cos(box[4]), np.sin(box[4])
    starts = (corners(boxes) - box[:2]) @ np.array([[cos, -sin], [sin, cos]])
    steps, half = np.roll(starts, -1, 1) - starts, box[2:4] / 2
    # Each side is cut where it crosses the lines of `box`'s sides, so that it stays straight.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = [(edge - starts) / steps for edge in (-half, half)]
    cuts = np.sort(np.nan_to_num(np.concatenate([0 * starts, *crossings], 2)).clip(0, 1), 2)
    points = starts[:, :, None] + cuts[..., None] * steps[:, :, None]
    x, y = points.clip(-half, half).reshape(len(boxes), 4 * cuts.shape[2], 2).transpose(2, 0, 1)
    return np.asarray(np.abs((x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(1)) / 2)


def intersections(boxes: Array, box: Array) -> Array:
    """The area that each of `boxes` [N,columns] shares with one."""
    if not is_rotated(box):
        starts, ends = np.maximum(boxes[:, :2], box[:2]), np.minimum(boxes[:, 2:], box[2:])
        return areas(np.hstack([starts, ends]))
    reaches = (np.hypot(*sides(boxes).T) + np.hypot(*sides(box))) / 2
    near, shared = np.hypot(*(boxes[:, :2] - box[:2]).T) < reaches, np.zeros(len(boxes))
    shared[near] = _rotated_intersections(boxes[near].astype(np.float64), box.astype(np.float64))
    return shared
