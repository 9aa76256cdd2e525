"""Checks one annotated object, and completes what annotation tools leave out."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from hotcoco import mask as coco_masks

from roideploy._core.arrays import Array
from roideploy._detector import outlines, rle
from roideploy._detector.rectangles import around, min_area_rectangle
from roideploy._detector.settings import Size
from roideploy_export._data_sets.data_set import DataSet, Key, Record
from roideploy_export._data_sets.formats.panoptic import read_ids, with_masks

_MAX_COORDINATE = 1e6
_MAX_OUTLINE = 1e7  # a polygon is filled by walking along it, pixel by pixel


def _field(record: Record, name: str) -> Any:
    """A list or a flag that has been through a CSV file is text."""
    if not isinstance(value := record.get(name), str):
        return value
    try:
        return json.loads(value.lower() if name == "iscrowd" else value) if value else None
    except ValueError:
        raise ValueError(f"its {name} is the text {value[:40]!r}") from None


def _coordinates(values: Any, what: str) -> Array:
    numbers = np.array(values, np.float64).ravel()
    if not (np.abs(numbers) <= _MAX_COORDINATE).all():
        raise ValueError(f"its {what} has a coordinate that is no number, or is past a million")
    return numbers


def _polygons(segmentation: list[Any], scale: Array) -> list[Array]:
    """Those of three corners or more, each [K,2]. VIA writes one alone, with no list around it."""
    given = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if all(len(pair) == 2 for pair in given):  # one polygon, as a list of its corners
        given = [given]
    polygons = [_coordinates(outline, "segmentation") for outline in given]
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("its segmentation has an odd count of coordinates")
    polygons = [polygon.reshape(-1, 2) * scale for polygon in polygons if len(polygon) >= 6]
    if sum(np.abs(np.roll(p, 1, 0) - p).max(1).sum() for p in polygons) > _MAX_OUTLINE:
        raise ValueError("its polygons are more than ten million pixels long")
    return polygons


def _runs(segmentation: Record, size: Size) -> rle.RLE:
    counts = segmentation["counts"]
    runs = rle.run_lengths(segmentation) if isinstance(counts, str) else np.array(counts, np.int64)
    if tuple(segmentation["size"]) != size or runs.sum() != math.prod(size) or runs.min() < 0:
        raise ValueError(f"its mask does not cover the photo's {size[1]}×{size[0]} pixels")
    return rle.encode(runs.cumsum()[:-1], *size)


def _outline_box(polygons: list[Array], runs: rle.RLE | None) -> Array | None:
    if runs:
        return coco_masks.to_bbox(runs) if coco_masks.area(runs) else None
    return around(np.vstack(polygons)) if polygons else None


@dataclass(frozen=True)
class Annotation:
    category: Key
    photo_size: Size
    bbox: Array  # x, y, width and height; or a centre, two sides and an angle
    rotation: float | None  # of a bbox of four numbers, in clockwise degrees about its centre
    polygons: list[Array]
    runs: rle.RLE | None
    outline_box: Array | None  # around the polygons or the runs
    keypoints: Array  # [K,3]
    area: float | None
    is_crowd: bool
    is_difficult: bool

    @classmethod
    def read(cls, record: Record, size: Size) -> "Annotation":
        scale = np.array(size[::-1] if record.get("in_shares") else (1, 1))
        polygons, runs = list[Array](), None
        segmentation = _field(record, "segmentation")
        # Tools write [] or [[]] for an object that has only a box.
        if isinstance(segmentation, list) and any(segmentation):
            polygons = _polygons(segmentation, scale)
        elif isinstance(segmentation, dict):
            runs = _runs(segmentation, size)
        outline_box = _outline_box(polygons, runs)
        if given := _field(record, "bbox"):
            bbox = _coordinates(given, "bbox")
        elif polygons or runs:
            bbox = np.zeros(4) if outline_box is None else outline_box / np.tile(scale, 2)
        else:
            raise ValueError("it lacks 'bbox'")
        if len(bbox) not in (4, 5) or bbox[2:4].min() < 0:
            raise ValueError("its bbox is not x, y, width and height")
        bbox[:4] *= np.tile(scale, 2)
        points = _coordinates(_field(record, "keypoints") or [], "keypoints")
        if len(points) % 3:
            raise ValueError("its keypoints are not triples of x, y and visibility")
        rotation, area = (
            None if record.get(name) in (None, "") else float(record[name])
            for name in ("rotation", "area")
        )
        return cls(
            category=record["category_id"],
            photo_size=size,
            bbox=bbox,
            rotation=None if rotation is None else _coordinates(rotation, "rotation").item(),
            polygons=polygons,
            runs=runs,
            outline_box=outline_box,
            keypoints=points.reshape(-1, 3) * [*scale, 1],
            area=area if area is not None and 0 <= area < math.inf else None,
            is_crowd=bool(_field(record, "iscrowd")),
            is_difficult=bool(record.get("difficult")),
        )

    @property
    def has_mask(self) -> bool:
        return bool(self.polygons or self.runs)

    @property
    def can_be_rotated(self) -> bool:
        return len(self.bbox) == 5 or self.rotation is not None or self.has_mask

    def mask(self) -> rle.RLE:
        if self.polygons:
            parts = [
                coco_masks.fr_poly(p.ravel().tolist(), *self.photo_size) for p in self.polygons
            ]
            return dict(coco_masks.merge(parts))
        return self.runs or rle.encode(np.zeros(0, np.int64), *self.photo_size)

    def rotated_box(self, in_degrees: bool) -> list[float]:
        """With clockwise radians. Five numbers have those too, or else detectron2's degrees."""
        if len(self.bbox) == 5:
            *rest, angle = self.bbox.tolist()
            return [*rest, -math.radians(angle) if in_degrees else angle]
        rings = outlines.rings(*rle.cropped(self.runs)) if self.runs else self.polygons
        if rings and not self.rotation:
            return min_area_rectangle(np.vstack(rings))
        x, y, width, height = self.bbox.tolist()
        return [x + width / 2, y + height / 2, width, height, math.radians(self.rotation or 0)]


def annotations_of(data: DataSet, key: Key, size: Size) -> list[Annotation]:
    things = []
    records = data.objects(key)
    if data.segment_folder and (segments := data.segments(key)):
        records = with_masks(records, read_ids(data, segments["file_name"]))
    for n, record in enumerate(records, 1):
        try:
            things.append(Annotation.read(record, size))
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            name = f"annotation {record['id']}" if "id" in record else f"object {n}"
            raise ValueError(
                f"{name} of image {key} in {data.name} cannot be read: {cause}"
            ) from None
    return things
