"""The ids that a data set gives to its photos and classes."""

import json
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from roideploy_export._io.coco import Record
from roideploy_export._io.files import StrPath, expect_file

_UNUSED = "N/A"  # torchvision's name for the labels that COCO leaves out


def ids_from_names(photos: Sequence[Path]) -> dict[Path, int] | None:
    """If each is named for a number of its own, as 000000000139.jpg is."""
    ids = {p: int(p.stem) for p in photos if p.stem.isascii() and p.stem.isdecimal()}
    return ids if len(set(ids.values())) == len(photos) else None


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def path_parts(image: Record) -> tuple[str, ...]:
    # LVIS names its photos by their addresses.
    return PureWindowsPath(image.get("file_name") or image["coco_url"]).parts


def named_labels(names: Sequence[str], first_label: int) -> dict[int, str]:
    return {n: name for n, name in enumerate(names) if n >= first_label and name != _UNUSED}


class Annotations:
    def __init__(self, path: StrPath) -> None:
        self._path = path
        self._images: dict[str, list[tuple[tuple[str, ...], Any]]] = defaultdict(list)
        content = expect_file(path, "annotation file").read_bytes()
        try:
            self._read(json.loads(content, object_hook=self._on_record))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{path} is not an annotation file in COCO's format: {cause}"
            ) from None

    def _on_record(self, record: Record) -> Record | None:
        """Sees each object of the file as it is parsed. Annotations are left out of memory."""
        return None if "image_id" in record and "category_id" in record else record

    def _read(self, data: Record) -> None:
        self._categories = {each["id"]: str(each["name"]) for each in data["categories"]}
        for image in data["images"]:
            parts = path_parts(image)
            self._images[parts[-1]].append((parts, image["id"]))

    def _image_id(self, photo: Path) -> Any:
        """Of the image whose path ends most like this one's, or None."""
        own = photo.absolute().parts
        fits = [
            (_shared_ending(parts, own), key) for parts, key in self._images.get(photo.name, ())
        ]
        best = [key for length, key in fits if length == max(length for length, _ in fits)]
        if len(best) > 1:
            raise ValueError(f"{self._path} has several images that {photo} could be")
        return best[0] if best else None

    def image_ids(self, photos: Sequence[Path]) -> dict[Path, Any]:
        """For those that it has."""
        owners: dict[Any, Path] = {}
        for photo in photos:
            if (key := self._image_id(photo)) is not None and owners.setdefault(
                key, photo
            ) != photo:
                raise ValueError(f"{owners[key]} and {photo} are both one image of {self._path}")
        if not owners:
            raise ValueError(f"{self._path} has none of these photos, such as {photos[0]}")
        return {photo: key for key, photo in owners.items()}

    def category_ids(self, names: Sequence[str] | None, first_label: int) -> dict[int, Any]:
        """By label. Without names, torchvision's label is the id, and the others count the ids."""
        if not names:
            ids = sorted(self._categories)
            return {key: key for key in ids} if first_label else dict(enumerate(ids))
        by_name = {name: key for key, name in self._categories.items()}
        own = named_labels(names, first_label)
        others = [name for name in own.values() if name not in by_name]
        if len(others) == len(own):
            raise ValueError(f"{self._path} has none of the model's classes, such as {others[0]}")
        if others:
            message = f"{self._path} lacks these classes, which get no results: {', '.join(others)}"
            warnings.warn(message, stacklevel=1)
        return {label: by_name[name] for label, name in own.items() if name in by_name}
