"""Pastes each detection's small mask into the photo."""

import math

import numpy as np

from roideploy._detector.resize import Array, as_matrix, linear


def paste_with_border(masks: Array, boxes: Array, height: int, width: int) -> Array:
    """torchvision's probabilities [N,1,H,W]. A mask gets a border of zeros, and its box grows."""
    pasted = np.zeros((len(masks), 1, height, width), np.float32)
    side = masks.shape[-1] + 2
    centres, halves = (boxes[:, 2:] + boxes[:, :2]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    halves = halves * np.float32(side / masks.shape[-1])
    corners = np.hstack([centres - halves, centres + halves]).astype(np.int64)

    def axis(first: int, last: int, size: int, cells: int) -> tuple[slice, Array]:
        start = max(first, 0)
        stop = max(min(last + 1, size), start)
        matrix = as_matrix(linear(cells + 2, max(last - first + 1, 1)), cells + 2)
        return slice(start, stop), matrix[start - first : stop - first, 1:-1]

    for target, mask, (x1, y1, x2, y2) in zip(pasted[:, 0], masks, corners.tolist(), strict=True):
        (rows, down), (columns, across) = (
            axis(y1, y2, height, len(mask)),
            axis(x1, x2, width, side - 2),
        )
        target[rows, columns] = down @ mask @ across.T
    return pasted


def _centre_weights(start: float, end: float, size: int, cells: int) -> tuple[slice, Array]:
    """The pixels near a box along one axis, and each one's weights on the mask's cells."""
    first = min(max(math.floor(start) - 1, 0), size)
    stop = max(min(math.ceil(end) + 1, size), first)
    centres = np.arange(first, stop, dtype=np.float32) + 0.5
    if end == start:  # mmdetection keeps such a box, and reads the middle of its mask
        shares = np.where(centres == start, np.inf, 0.5)
    else:
        shares = (centres - start) / (end - start)
    distances = np.abs(shares[:, None] * cells - 0.5 - np.arange(cells, dtype=np.float32))
    return slice(first, stop), np.maximum(1 - distances, 0)


def paste_at_centres(
    masks: Array, boxes: Array, height: int, width: int, threshold: float
) -> Array:
    """detectron2's and mmdetection's booleans [N,H,W], or uint8 for a negative threshold."""
    pasted = np.zeros((len(masks), height, width), bool if threshold >= 0 else np.uint8)
    for target, mask, (x1, y1, x2, y2) in zip(pasted, masks, boxes.tolist(), strict=True):
        rows, down = _centre_weights(y1, y2, height, mask.shape[0])
        columns, across = _centre_weights(x1, x2, width, mask.shape[1])
        enlarged = down @ mask @ across.T
        target[rows, columns] = enlarged >= threshold if threshold >= 0 else enlarged * 255
    return pasted


def covered(mask: Array) -> Array:
    """Booleans [H,W], from one pasted mask of any of those kinds."""
    half = 127 if mask.dtype == np.uint8 else 0.5
    return np.asarray(mask if mask.dtype == bool else mask > half).reshape(mask.shape[-2:])
