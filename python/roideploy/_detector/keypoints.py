"""Finds each detection's keypoints in its heat maps."""

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.resize import as_matrix, cubic


def enlarge_heatmaps(maps: Array, box: Array) -> Array:
    """One detection's, to a cell for each pixel of its box."""
    sides = np.ceil(np.maximum(box[2:] - box[:2], 1))
    across, down = (
        as_matrix(cubic(old, int(new)), old)
        for old, new in zip(maps.shape[:0:-1], sides, strict=True)
    )
    enlarged: Array = down @ maps @ across.T
    return enlarged


def find_keypoints(heatmaps: Array, boxes: Array) -> tuple[Array, Array]:
    """The peak of each heat map, enlarged to its box's pixels: x, y and 1, and its height."""
    points = np.ones((*heatmaps.shape[:2], 3), np.float32)
    scores = np.zeros(heatmaps.shape[:2], np.float32)
    for n, (maps, box) in enumerate(zip(heatmaps, boxes, strict=True)):
        size = np.maximum(box[2:] - box[:2], 1)
        enlarged = enlarge_heatmaps(maps, box)
        width = enlarged.shape[2]
        enlarged = enlarged.reshape(len(maps), -1)
        peaks = enlarged.argmax(1)
        cells = np.stack(np.divmod(peaks, width)[::-1], 1)
        points[n, :, :2] = (cells + 0.5) * (size / np.ceil(size)) + box[:2]
        scores[n] = enlarged[np.arange(len(maps)), peaks]
    return points, scores


def peak_probabilities(heatmaps: Array, peaks: Array) -> Array:
    """detectron2's score. It sums over the small map, so that the box's size does not count."""
    with np.errstate(over="ignore"):
        probabilities: Array = 1 / np.exp(heatmaps - peaks[..., None, None]).sum((2, 3))
    return probabilities
