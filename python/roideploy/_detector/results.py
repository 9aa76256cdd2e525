"""Turns one image's rows of the graph's outputs into what its framework returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from roideploy._core import native
from roideploy._core.arrays import Array, view
from roideploy._core.cpu import Cpu
from roideploy._detector import rotated
from roideploy._detector.masks import Masks
from roideploy._detector.rows import chosen_rows
from roideploy._detector.settings import HEAD_OUTPUTS, Settings, Size


def photo_ratio(settings: Settings, original: Size) -> Array:
    """The photo's pixels for each of the resized image's, along x and y."""
    resized = np.array(settings.resized(*original), np.float32)
    return np.asarray(np.array(original, np.float32) / resized)[::-1]


def _keypoints(
    settings: Settings, heatmaps: Array, boxes: Array, ratio: Array, cpu: Cpu
) -> dict[str, Array]:
    """`boxes` are in the resized image."""
    rois, heatmaps = np.zeros((len(boxes), 5), np.float32), cpu.put(heatmaps)
    rois[:, 1:] = boxes
    found = np.empty((*heatmaps.shape[:2], 4), np.float32)
    cpu.run(native.Operator("FindKeypoints", {}), [view(heatmaps), view(rois)], view(found))
    points = np.dstack([found[..., :2] * ratio, found[..., 3]])
    if not settings.rules.gives_keypoint_peaks:
        return {"keypoints": points}
    points[..., 2] = 1
    return {"keypoints": points, "keypoints_scores": found[..., 2].copy()}


def rescaled_boxes(settings: Settings, boxes: Array, ratio: Array) -> Array:
    return rotated.rescaled(boxes, ratio) if settings.is_rotated else boxes * np.tile(ratio, 2)


def boxes_in_photo(settings: Settings, boxes: Array, original: Size) -> tuple[Array, Array]:
    """Also which of them stay, since detectron2 clips them again and drops the empty ones."""
    ratio, limits = photo_ratio(settings, original), np.array(original[::-1], np.float32)
    boxes = rescaled_boxes(settings, boxes, ratio)
    if not settings.clips_in_photo:
        return boxes, np.ones(len(boxes), bool)
    if settings.is_rotated:
        boxes = rotated.clip_if_upright(boxes, limits)
        return boxes, boxes[:, 2:4].min(1) > 0
    boxes = boxes.clip(0, np.tile(limits, 2))
    return boxes, (boxes[:, 2:] - boxes[:, :2]).min(1) > 0


def as_graph_has_them(settings: Settings, boxes: Array) -> Array:
    """From the framework's convention to clockwise radians."""
    return rotated.from_degrees(boxes) if settings.box_convention == "degrees" else boxes


def box_outputs(settings: Settings, boxes: Array) -> dict[str, Array]:
    """The reverse, and the corners of rotated boxes."""
    if not settings.is_rotated:
        return {"boxes": boxes}
    own = rotated.in_degrees(boxes) if settings.box_convention == "degrees" else boxes
    return {"boxes": own, "corners": rotated.corners(boxes)}


def in_photo(
    settings: Settings, outputs: Mapping[str, Array], original: Size, cpu: Cpu | None = None
) -> dict[str, Array]:
    """All but the pasting of masks, which is all that an end-to-end graph leaves."""
    if settings.end_to_end:
        return {**outputs, "labels": outputs["labels"].astype(np.int64)}
    boxes, kept = boxes_in_photo(settings, outputs["boxes"].astype(np.float32), original)
    rows = chosen_rows(outputs, kept)
    labels, scores = rows["labels"].astype(np.int64), rows["scores"].astype(np.float32)
    own = box_outputs(settings, boxes[kept])
    result = {"boxes": own["boxes"], "labels": labels, "scores": scores} | own
    if "masks" in rows:
        result["masks"] = rows["masks"]
    if "keypoint_heatmaps" in rows:
        heatmaps, ratio = rows["keypoint_heatmaps"], photo_ratio(settings, original)
        result |= _keypoints(settings, heatmaps, rows["boxes"], ratio, cpu or Cpu())
    return result | {name: rows[name].astype(np.float32) for name in HEAD_OUTPUTS if name in rows}


def pasted(
    settings: Settings, rows: Mapping[str, Array], size: Size, as_runs: bool, cpu: Cpu | None
) -> dict[str, Any]:
    result: dict[str, Any] = {name: rows[name] for name in rows if name != "mask_boxes"}
    if "masks" in rows:
        masks = Masks(settings, rows, size, cpu)
        result["masks"] = masks.run_lengths() if as_runs else masks.dense()
    return result


def finish(
    settings: Settings,
    outputs: Mapping[str, Array],
    original: Size,
    as_runs: bool = False,
    cpu: Cpu | None = None,
) -> dict[str, Any]:
    return pasted(settings, in_photo(settings, outputs, original, cpu), original, as_runs, cpu)


def enclosing_boxes(found: Mapping[str, Array]) -> Array:
    """The upright box of each finished detection."""
    if "corners" not in found:
        return found["boxes"]
    return np.hstack([found["corners"].min(1), found["corners"].max(1)])
