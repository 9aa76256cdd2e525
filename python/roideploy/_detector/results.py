"""Turns one image's rows of the graph's outputs into what its framework returns."""

from collections.abc import Mapping

import numpy as np

from roideploy._detector.keypoints import find_keypoints, peak_probabilities
from roideploy._detector.masks import paste_at_centres, paste_with_border
from roideploy._detector.resize import Array
from roideploy._detector.settings import Settings, Size


def photo_ratio(settings: Settings, original: Size) -> Array:
    """The photo's pixels for each of the resized image's, along x and y."""
    resized = np.array(settings.resized(*original), np.float32)
    return np.asarray(np.array(original, np.float32) / resized)[::-1]


def _masks(settings: Settings, masks: Array, boxes: Array, original: Size) -> Array:
    if settings.framework == "torchvision":
        return paste_with_border(masks, boxes, *original)
    return paste_at_centres(masks, boxes, *original, settings.mask_threshold)


def _keypoints(settings: Settings, heatmaps: Array, boxes: Array, ratio: Array) -> dict[str, Array]:
    points, peaks = find_keypoints(heatmaps, boxes)
    points[..., :2] *= ratio
    if settings.framework == "torchvision":
        return {"keypoints": points, "keypoints_scores": peaks}
    points[..., 2] = peak_probabilities(heatmaps, peaks)
    return {"keypoints": points}


def finish(settings: Settings, outputs: Mapping[str, Array], original: Size) -> dict[str, Array]:
    rows = {
        name: values.astype(np.int64 if name == "labels" else np.float32)
        for name, values in outputs.items()
    }
    ratio = photo_ratio(settings, original)
    boxes = rows["boxes"] * np.tile(ratio, 2)
    if settings.framework == "detectron2":  # which drops empty boxes last of all
        boxes = boxes.clip(0, np.tile(np.array(original[::-1], np.float32), 2))
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        boxes, rows = boxes[kept], {name: values[kept] for name, values in rows.items()}
    result = {"boxes": boxes, "labels": rows["labels"], "scores": rows["scores"]}
    if "masks" in rows:
        result["masks"] = _masks(settings, rows["masks"], boxes, original)
    if "keypoint_heatmaps" in rows:
        result |= _keypoints(settings, rows["keypoint_heatmaps"], rows["boxes"], ratio)
    return result
