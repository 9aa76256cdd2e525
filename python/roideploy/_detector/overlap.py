"""The overlaps of upright boxes [...,4] or of rotated ones [...,5], in NumPy."""

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.rotated import corners


def is_rotated(boxes: Array) -> bool:
    return bool(boxes.shape[-1] == 5)


def sides(boxes: Array) -> Array:
    return boxes[..., 2:4] if is_rotated(boxes) else np.asarray(boxes[..., 2:] - boxes[..., :2])


def areas(boxes: Array) -> Array:
    own = sides(boxes).clip(0)
    return np.asarray(own[..., 0] * own[..., 1])


def expanded(boxes: Array, margins: Array) -> Array:
    """`margins` [...,4] move the sides outwards. A rotated box's opposite sides move alike."""
    if not is_rotated(boxes):
        return np.asarray(boxes + margins * np.array([-1, -1, 1, 1]))
    new_sides = (sides(boxes) + margins[..., :2] + margins[..., 2:]).clip(0)
    return np.concatenate([boxes[..., :2], new_sides, boxes[..., 4:]], -1)


def _rotated_intersections(boxes: Array, others: Array) -> Array:
    """In the other's own frame, moving an outline's points into it leaves the shared area."""
    cos, sin = np.cos(others[:, 4]), np.sin(others[:, 4])
    turns = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)
    starts = (corners(boxes) - others[:, None, :2]) @ turns
    steps, half = np.roll(starts, -1, 1) - starts, others[:, None, 2:4] / 2
    # Each side is cut where it crosses the lines of the other's sides, so that it stays straight.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = [(edge - starts) / steps for edge in (-half, half)]
    cuts = np.sort(np.nan_to_num(np.concatenate([0 * starts, *crossings], 2)).clip(0, 1), 2)
    points = starts[:, :, None] + cuts[..., None] * steps[:, :, None]
    x, y = points.reshape(len(boxes), 4 * cuts.shape[2], 2).clip(-half, half).transpose(2, 0, 1)
    return np.asarray(np.abs((x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(1)) / 2)


def intersections(boxes: Array, others: Array) -> Array:
    """The area that each of `boxes` [N,columns] shares with the same row of others, or with one."""
    if not is_rotated(boxes):
        starts = np.maximum(boxes[:, :2], others[..., :2])
        return areas(np.hstack([starts, np.minimum(boxes[:, 2:], others[..., 2:])]))
    others = np.broadcast_to(others, boxes.shape)
    reaches = (np.hypot(*sides(boxes).T) + np.hypot(*sides(others).T)) / 2
    near, shared = np.hypot(*(boxes[:, :2] - others[:, :2]).T) < reaches, np.zeros(len(boxes))
    shared[near] = _rotated_intersections(*(x[near].astype(np.float64) for x in (boxes, others)))
    return shared
