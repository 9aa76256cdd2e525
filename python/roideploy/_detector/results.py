"""Turns one image's rows of the graph's outputs into what its framework returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rotated
from roideploy._detector.keypoints import find_keypoints, peak_probabilities
from roideploy._detector.masks import dense_masks, run_length_masks
from roideploy._detector.settings import Settings, Size


def photo_ratio(settings: Settings, original: Size) -> Array:
    """The photo's pixels for each of the resized image's, along x and y."""
    resized = np.array(settings.resized(*original), np.float32)
    return np.asarray(np.array(original, np.float32) / resized)[::-1]


def _keypoints(settings: Settings, heatmaps: Array, boxes: Array, ratio: Array) -> dict[str, Array]:
    points, peaks = find_keypoints(heatmaps, boxes)
    points[..., :2] *= ratio
    if settings.rules.gives_keypoint_peaks:
        return {"keypoints": points, "keypoints_scores": peaks}
    points[..., 2] = peak_probabilities(heatmaps, peaks)
    return {"keypoints": points}


def boxes_in_photo(settings: Settings, boxes: Array, original: Size) -> tuple[Array, Array]:
    """Also which of them stay, since detectron2 clips them again and drops the empty ones."""
    ratio, limits = photo_ratio(settings, original), np.array(original[::-1], np.float32)
    boxes = rotated.rescaled(boxes, ratio) if settings.is_rotated else boxes * np.tile(ratio, 2)
    if not settings.rules.clips_in_photo:
        return boxes, np.ones(len(boxes), bool)
    if settings.is_rotated:
        boxes = rotated.clip_if_upright(boxes, limits)
        return boxes, boxes[:, 2:4].min(1) > 0
    boxes = boxes.clip(0, np.tile(limits, 2))
    return boxes, (boxes[:, 2:] - boxes[:, :2]).min(1) > 0


def finish(
    settings: Settings, outputs: Mapping[str, Array], original: Size, as_runs: bool = False
) -> dict[str, Any]:
    paste = run_length_masks if as_runs else dense_masks
    result: dict[str, Any]
    if settings.end_to_end:  # only the masks are left to paste
        result = {name: rows for name, rows in outputs.items() if name != "mask_boxes"}
        result["labels"] = result["labels"].astype(np.int64)
        if "masks" in result:
            result["masks"] = paste(settings, outputs, original)
        return result
    boxes, kept = boxes_in_photo(settings, outputs["boxes"].astype(np.float32), original)
    boxes = boxes[kept]
    rows = {
        name: values[kept].astype(np.int64 if name == "labels" else np.float32, copy=False)
        for name, values in outputs.items()
    }
    result = {"boxes": boxes, "labels": rows["labels"], "scores": rows["scores"]}
    if settings.is_rotated:
        result["corners"] = rotated.corners(boxes)
    if settings.box_convention == "degrees":
        result["boxes"] = rotated.in_degrees(boxes)
    if "masks" in rows:
        result["masks"] = paste(settings, rows | {"boxes": boxes}, original)
    if "keypoint_heatmaps" in rows:
        ratio = photo_ratio(settings, original)
        result |= _keypoints(settings, rows["keypoint_heatmaps"], rows["boxes"], ratio)
    return result


def enclosing_boxes(found: Mapping[str, Array]) -> Array:
    """The upright box of each finished detection."""
    if "corners" not in found:
        return found["boxes"]
    return np.hstack([found["corners"].min(1), found["corners"].max(1)])
