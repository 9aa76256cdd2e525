"""Reads YOLO's text files: boxes, polygons, rotated boxes and poses, in shares of the photo."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from roideploy_export._data_sets.data_set import Category, DataSet, Record
from roideploy_export._data_sets.formats import folders
from roideploy_export._io.class_names import read_class_names
from roideploy_export._io.text import read_text

_NAME_FILES = ("*.yaml", "*.yml", "classes.txt", "*.names", "_darknet.labels")
_MARGIN = 0.5  # by which a coordinate may lie outside the photo


class _Description(NamedTuple):
    names: tuple[tuple[int, str], ...] = ()  # each with its number
    pose: tuple[int, ...] = ()  # the count of keypoints, and of the numbers that each has


def _description_in(file: Path) -> _Description:
    if file.suffix not in (".yaml", ".yml"):
        return _Description(tuple(enumerate(read_class_names(file))))
    if b"names" not in file.read_bytes().replace(b"\0", b""):  # it is about something else
        return _Description()
    try:
        # With this loader, a class "no" stays text.
        content: Any = yaml.load(read_text(file), yaml.BaseLoader)
        if not (isinstance(content, dict) and isinstance(content.get("names"), list | dict)):
            return _Description()
        names = content["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return _Description(
            tuple(sorted((int(number), name.strip()) for number, name in numbered)),
            tuple(map(int, content.get("kpt_shape", ()))),
        )
    except (yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the class names in {file}: {error}") from None


def _describe(data: DataSet, first_file: Path) -> _Description:
    """From the files' own folder, up to the root of labels/val or of val/labels."""
    places = Path(os.path.abspath(first_file)).parents
    labels = folders.label_folder(places[0])
    depth = places.index(labels) + 3 if labels else 2
    for folder in places[:depth]:
        files = sorted(file for pattern in _NAME_FILES for file in folder.glob(pattern))
        found = {file: _description_in(file) for file in files if not file.name.startswith(".")}
        found = {file: description for file, description in found.items() if description.names}
        if len({description.names for description in found.values()}) > 1:
            raise ValueError(f"{' and '.join(map(str, found))} name different classes: keep one")
        if found:
            data.files += found
            return max(found.values())
    return _Description()


def _object(words: list[str], pose: tuple[int, ...]) -> Record:
    label, *numbers = map(float, words)
    if label < 0 or not label.is_integer():
        raise ValueError(f"it begins with {words[0]}, which is not a class's number")
    record: Record = {"category_id": int(label), "in_shares": True}
    is_pose = bool(pose) and len(numbers) == 4 + np.prod(pose)
    if len(numbers) == 4 or is_pose:
        x, y, width, height = coordinates = numbers[:4]
        record["bbox"] = [x - width / 2, y - height / 2, width, height]
    elif len(numbers) >= 6 and len(numbers) % 2 == 0 and not pose:
        coordinates = numbers
        record["segmentation"] = [coordinates]
    else:
        raise ValueError(
            f"it has {len(numbers)} numbers after the class, which are no box of 4, no polygon, "
            "and no pose that a kpt_shape in data.yaml describes"
        )
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in coordinates):
        raise ValueError("its coordinates are not shares of the photo, from 0 to 1")
    if is_pose:
        points = np.reshape(numbers[4:], pose)
        visibility = points[:, 2] if pose[1] == 3 else (points >= 0).all(1) & points.any(1)
        record["keypoints"] = np.column_stack([points[:, :2], visibility]).ravel().tolist()
    return record


def read_folder(data: DataSet, folder: Path, files: list[Path]) -> None:
    data.format = "YOLO"
    description = _describe(data, files[0])
    names = dict(description.names)
    for file, key in folders.add_images(data, folder, files):
        for place, words in folders.rows(file):
            with folders.reading(data, place):
                record = _object(words, description.pose)
                if names and record["category_id"] not in names:
                    raise ValueError(f"{data.files[0]} has no name for its class {words[0]}")
            data.add_object(key, record)
    data.has_class_names = bool(names)
    names = names or {number: str(number) for number in sorted(map(int, data.counts))}
    data.categories = {number: Category(number, name) for number, name in names.items()}
