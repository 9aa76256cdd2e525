"""Checks one annotated object, and completes what annotation tools leave out."""

import math
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.settings import Size
from roideploy_export._io.coco import Record

_MAX_COORDINATE = 1e6  # pycocotools walks a polygon's outline, pixel by pixel


def _coordinates(values: Any, what: str) -> Array:
    numbers = np.array(values, np.float64).ravel()
    if not (np.abs(numbers) <= _MAX_COORDINATE).all():
        raise ValueError(f"its {what} has a coordinate that is no number, or is past a million")
    return numbers


def _polygons(segmentation: Any) -> list[Array]:
    """Those that have an area."""
    if not isinstance(segmentation, list) or not segmentation:
        return []
    outlines = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [_coordinates(outline, "segmentation") for outline in outlines]
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("its segmentation has an odd count of coordinates")
    return [polygon for polygon in polygons if len(polygon) >= 6]


def _mask(segmentation: Any, size: Size) -> rle.RLE:
    if isinstance(segmentation, list):
        if polygons := [polygon.tolist() for polygon in _polygons(segmentation)]:
            return dict(coco_masks.merge(coco_masks.frPyObjects(polygons, *size)))
        return rle.encode(np.zeros(0, np.int64), *size)
    counts = segmentation["counts"]
    runs = rle.run_lengths(segmentation) if isinstance(counts, str) else np.array(counts, np.int64)
    if tuple(segmentation["size"]) != size or runs.sum() != math.prod(size) or runs.min() < 0:
        raise ValueError(f"its mask does not cover the photo's {size[1]}×{size[0]} pixels")
    return rle.encode(runs.cumsum()[:-1], *size)


def _rotated_box(record: Record, bbox: Array) -> list[float]:
    """With clockwise radians. It is detectron2's `bbox`, or a polygon with four corners."""
    if len(bbox) == 5:
        return [*bbox[:4], -math.radians(bbox[4])]
    polygons = _polygons(record.get("segmentation"))
    if [len(polygon) for polygon in polygons] != [8]:
        return [*(bbox[:2] + bbox[2:] / 2), *bbox[2:], 0.0]
    corners = polygons[0].reshape(4, 2)
    rectangles = []
    for along_x, along_y in np.roll(corners, -1, 0) - corners:
        angle = math.atan2(along_y, along_x)
        axes = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        low, high = (corners @ axes.T).min(0), (corners @ axes.T).max(0)
        rectangles.append([*((low + high) / 2 @ axes), *(high - low), angle])
    return min(rectangles, key=lambda box: box[2] * box[3])


def has_mask(record: Record) -> bool:
    """Tools write [] or [[]] for an object that has only a box."""
    segmentation = record.get("segmentation")
    return any(segmentation) if isinstance(segmentation, list) else bool(segmentation)


def completed(record: Record, size: Size, rotated: bool) -> Record:
    """As pycocotools needs it, with its mask as runs. With `rotated`, `bbox` has five numbers."""
    done: Record = {
        "category_id": record["category_id"],
        "iscrowd": int(record.get("iscrowd") or 0),
    }
    if has_mask(record) and not rotated:
        done["segmentation"] = _mask(record["segmentation"], size)
    if "segmentation" in done and not record.get("bbox"):
        bbox = coco_masks.toBbox(done["segmentation"])
    else:
        bbox = _coordinates(record["bbox"], "bbox")
    if len(bbox) == 5 and not rotated:
        raise ValueError("its bbox is rotated, but the model's boxes are upright")
    if len(bbox) not in (4, 5) or bbox[2:4].min() < 0:
        raise ValueError("its bbox is not x, y, width and height")
    done["bbox"] = _rotated_box(record, bbox) if rotated else bbox.tolist()
    if record.get("area") is not None:
        done["area"] = float(record["area"])
    elif "segmentation" in done:
        done["area"] = float(coco_masks.area(done["segmentation"]))
    else:
        done["area"] = done["bbox"][2] * done["bbox"][3]
    points = _coordinates(record.get("keypoints") or [], "keypoints")
    if len(points) % 3:
        raise ValueError("its keypoints are not triples of x, y and visibility")
    return done | {"keypoints": points.tolist(), "num_keypoints": int((points[2::3] > 0).sum())}
