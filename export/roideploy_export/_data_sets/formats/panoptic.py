"""COCO's panoptic format: a PNG for each photo, whose colours are the ids of its segments."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from roideploy import Detections
from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy_export._data_sets.data_set import DataSet, Record
from roideploy_export._io import files


def _decode(path: Path) -> Array:
    files.expect_file(path, "PNG of segments")
    try:
        with Image.open(path) as picture:
            colours = np.asarray(picture.convert("RGB"), np.int32)
    except Exception as error:  # Pillow raises many kinds for a damaged file
        raise ValueError(f"cannot read {path}: {error}") from None
    return np.asarray(colours @ np.array([1, 1 << 8, 1 << 16], np.int32))


def read_ids(data: DataSet, name: str) -> Array:
    """The last is kept, since a photo's masks and its segments are scored one after the other."""
    assert data.segment_folder is not None
    path = data.segment_folder / name
    if data.last_png is None or data.last_png[0] != path:
        data.last_png = path, _decode(path)
    return data.last_png[1]


def with_masks(things: Iterable[Record], ids: Array) -> list[Record]:
    return [thing | {"segmentation": rle.from_pixels(ids == thing["id"])} for thing in things]


def write_segments(found: Detections, png: Path, category_ids: Mapping[int, Any] | None) -> Record:
    """Returns the photo's annotation. Segments of labels that `category_ids` lacks are left out."""
    assert found.segment_map is not None
    assert found.segments is not None
    colours, segments = np.zeros((len(found.segments) + 1, 3), np.uint8), []
    for segment in found.segments:
        number, label = segment["id"], segment["label"]
        if category_ids is not None and label not in category_ids:
            continue
        colours[number] = list(number.to_bytes(3, "little"))
        inside = found.segment_map == number
        ys, xs = (np.flatnonzero(inside.any(axis)).tolist() for axis in (1, 0))
        segments.append(
            {
                "id": number,
                "category_id": label if category_ids is None else category_ids[label],
                "area": segment["area"],
                "bbox": [xs[0], ys[0], xs[-1] + 1 - xs[0], ys[-1] + 1 - ys[0]],
                "iscrowd": 0,
            }
        )
    content = io.BytesIO()
    Image.fromarray(colours[found.segment_map]).save(content, "PNG")
    files.write_file(png, content.getvalue())
    return {"file_name": png.name, "segments_info": segments}
