"""Reads COCO's format, with what the usual tools make of it, its panoptic one, and LVIS's."""

import json
import re
from pathlib import Path
from typing import Any

from roideploy_export._data_sets.data_set import Category, DataSet, Image, Key, Record
from roideploy_export._io.files import expect_file

_KEPT = ("id", "bbox", "segmentation", "keypoints", "area", "iscrowd")
_IN_STORE = object()


def _key(given: Any) -> Key:
    """VIA writes one id as 7 and as "7", and pandas as 7.0."""
    if re.fullmatch(r"(0|-?[1-9][0-9]{0,30})(\.0)?", text := str(given)):
        return int(text.removesuffix(".0"))
    return text


def _as_spelt(given: Any) -> Any:
    return _key(given) if isinstance(given, float) else given


def _image(record: Record, is_lvis: bool) -> Image:
    # LVIS names its photos by their addresses. The names of its first release are outdated.
    names = ("coco_url", "file_name") if is_lvis else ("file_name", "coco_url")
    name = next(filter(None, map(record.get, names)), None)
    if not isinstance(name, str):
        raise ValueError(f"image {record['id']} has no file_name")
    height, width = (int(float(record.get(side) or 0)) for side in ("height", "width"))
    return Image(
        _as_spelt(record["id"]),
        name,
        (height, width) if height > 0 and width > 0 else None,
        frozenset(map(_key, record.get("neg_category_ids") or ())),
        frozenset(map(_key, record.get("not_exhaustive_category_ids") or ())),
    )


def _read_lists(data: DataSet, content: Any) -> None:
    if not (isinstance(content, dict) and "images" in content):
        raise ValueError("it has no list of images. If it is a tool's own, export it as COCO's")
    is_lvis = any("neg_category_ids" in record for record in content["images"])
    data.format = "LVIS" if is_lvis else "COCO"
    # A table with a row for each object repeats the images and the categories.
    for record in content["images"]:
        image = _image(record, is_lvis)
        if data.images.setdefault(_key(image.id), image) != image:
            raise ValueError(f"two of its images have one id, {image.id!r}")
    for record in content["categories"]:
        is_thing = not data.segment_folder or bool(record["isthing"])
        name, frequency = str(record["name"]), record.get("frequency")
        category = Category(_as_spelt(record["id"]), name, frequency, is_thing)
        if data.categories.setdefault(_key(category.id), category) != category:
            raise ValueError(f"two of its categories have one id, {category.id!r}")
    if any(record is not _IN_STORE for record in content.get("annotations") or ()):
        raise ValueError("an annotation lacks its image_id or its category_id")


def _add_things(data: DataSet) -> None:
    for image in data.images:
        for segment in (data.segments(image) or {}).get("segments_info", ()):
            if (key := segment["category_id"]) not in data.categories:
                raise ValueError(f"a segment has the category id {key!r}, which it lacks")
            if data.categories[key].is_thing:
                data.add_object(image, segment)


def read_file(data: DataSet, path: Path) -> None:
    owners: dict[Key, None] = {}

    def store(record: Record) -> object:
        """Sees each object of the file as it is parsed, and keeps annotations out of memory."""
        if "segments_info" in record:
            listed = [
                each | {"id": int(each["id"]), "category_id": _key(each["category_id"])}
                for each in record["segments_info"]
            ]
            image, data.segment_folder = _key(record["image_id"]), path.with_suffix("")
            data.add_segments(image, {"file_name": record["file_name"], "segments_info": listed})
            owners[image] = None
            return _IN_STORE
        if record.get("image_id") is None or record.get("category_id") is None:
            return record
        kept = {name: record[name] for name in _KEPT if record.get(name) is not None}
        if isinstance(attributes := record.get("attributes"), dict):
            kept["rotation"] = attributes.get("rotation")  # CVAT's
        image = _key(record["image_id"])
        data.add_object(image, kept | {"category_id": _key(record["category_id"])})
        owners[image] = None
        return _IN_STORE

    content = expect_file(path, "annotation file").read_bytes()
    try:
        # pandas writes NaN for what is missing.
        _read_lists(data, json.loads(content, object_hook=store, parse_constant=lambda _: None))
        if data.segment_folder:
            _add_things(data)
        for what, used, known in (
            ("image", owners, data.images),
            ("category", data.counts, data.categories),
        ):
            if unknown := [key for key in used if key not in known]:
                raise ValueError(f"an annotation has the {what} id {unknown[0]!r}, which it lacks")
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not an annotation file in COCO's format: {cause}") from None
    folder = path.absolute().parent
    data.photo_folder = folder.parent if folder.name.lower() == "annotations" else path.parent
    data.files.append(path)
