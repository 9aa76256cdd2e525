"""The photos and objects of an annotation file, against which a detector is scored."""

import json
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roideploy._detector.settings import Size
from roideploy_export._io.coco import Record
from roideploy_export._io.coco_ids import Annotations, named_labels, path_parts
from roideploy_export._io.coco_objects import completed, has_mask
from roideploy_export._io.files import StrPath
from roideploy_export._io.photos import find_photos
from roideploy_export._io.spool import Spool
from roideploy_export._io.text import some

_MAX_NAMED = 5


def _some(names: Sequence[object]) -> str:
    return some([repr(name) for name in names], _MAX_NAMED)


def _could_be(photo: Path, image: Record) -> bool:
    """One path is the end of the other. Two cameras' folders may both have a 15.png."""
    pairs = zip(reversed(photo.parts), reversed(path_parts(image)), strict=False)
    return all(found == named for found, named in pairs)


@dataclass(frozen=True)
class Classes:
    """How a model's labels meet a file's categories."""

    ids: dict[int, Any]  # by label
    names: dict[Any, str]  # by id, of those that are scored
    last_label: int | None  # that the file has room for, if the model has no names to go by


class GroundTruth(Annotations):
    """Its objects wait on the disk. It must be closed."""

    def __init__(self, path: StrPath) -> None:
        self._objects = Spool()
        self._counts: Counter[Any] = Counter()  # by category
        self._owners: set[Any] = set()
        self.without_masks = 0
        self.keypoint_counts: set[int] = set()
        try:
            super().__init__(path)
        except BaseException:
            self.close()
            raise
        if not self._counts:
            self.close()
            raise ValueError(f"{path} has no annotated objects")

    def close(self) -> None:
        self._objects.close()

    @property
    def has_masks(self) -> bool:
        return self.without_masks < self._counts.total()

    def _on_record(self, record: Record) -> Record | None:
        if super()._on_record(record) is not None:
            return record
        self._objects.append(record["image_id"], json.dumps(record).encode())
        self._counts[record["category_id"]] += 1
        self._owners.add(record["image_id"])
        self.without_masks += not has_mask(record)
        if points := record.get("keypoints"):
            self.keypoint_counts.add(len(points) // 3)
        return None

    def _read(self, data: Record) -> None:
        super()._read(data)
        self._records = {image["id"]: image for image in data["images"]}
        if len(self._records) < len(data["images"]):
            raise ValueError("two of its images have one id")
        if any("neg_category_ids" in image for image in data["images"]):
            warnings.warn(
                f"{self._path} is LVIS's, whose photos are annotated for some classes only. "
                "COCO's rules count the others as false, so this AP is lower than LVIS's own",
                stacklevel=1,
            )
        if any(data["annotations"]):
            raise ValueError("an annotation lacks its image_id or its category_id")
        for what, used, known in (
            ("image", self._owners, self._records),
            ("category", self._counts, self._categories),
        ):
            if unknown := [key for key in used if key not in known]:
                raise ValueError(f"an annotation has the {what} id {unknown[0]!r}, which it lacks")

    def photos(self, folder: Path, skip_missing: bool) -> dict[Any, Path]:
        """By id, in pycocotools' order, which settles ties between scores."""
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
        ids = sorted(self._records, key=lambda key: (isinstance(key, str), key))
        named = {key: folder.joinpath(*path_parts(self._records[key])) for key in ids}
        found = {key: path for key, path in named.items() if path.is_file()}
        if len(found) < len(ids):  # the file may name them from another folder
            taken = set(found.values())
            for path in find_photos([folder]).files:
                key = None if path in taken else self._image_id(path)
                if key is not None and _could_be(path.relative_to(folder), self._records[key]):
                    found.setdefault(key, path)
        missing = [named[key].name for key in ids if key not in found]
        if not found:
            raise FileNotFoundError(f"{folder} has no photo of {self._path}, such as {missing[0]}")
        if missing and not skip_missing:
            raise FileNotFoundError(
                f"{folder} lacks {len(missing)} of the {len(ids)} photos of {self._path}, "
                f"such as {missing[0]}. To score the rest, add --skip-missing"
            )
        return {key: found[key] for key in ids if key in found}

    def stated_size(self, image: Any) -> Size | None:
        height, width = (self._records[image].get(side) for side in ("height", "width"))
        return (int(height), int(width)) if height and width else None

    def objects(self, image: Any, size: Size, rotated: bool) -> list[Record]:
        objects = []
        for record in map(json.loads, self._objects.read(image)):
            try:
                objects.append(completed(record, size, rotated))
            except (ValueError, TypeError, LookupError, OverflowError) as error:
                cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise ValueError(
                    f"annotation {record.get('id', 'without an id')} of image {image} "
                    f"in {self._path} cannot be read: {cause}"
                ) from None
        return objects

    def _by_position(self, first_label: int, model: str) -> Classes:
        ids = self.category_ids(None, first_label)
        if first_label and not all(isinstance(key, int) and key > 0 for key in self._counts):
            raise ValueError(
                f"{model} has no class names, and its labels count from 1, "
                f"which the category ids of {self._path} do not: give --classes FILE"
            )
        return Classes(ids, self._categories, max(ids))

    def classes(
        self, names: Sequence[str] | None, first_label: int, model: str, only_shared: bool
    ) -> Classes:
        """By name where there are names. A category without objects need not be the model's."""
        if not names:
            return self._by_position(first_label, model)
        names = [unicodedata.normalize("NFC", name) for name in names]
        by_name: dict[str, Any] = {}
        for key in sorted(self._categories, key=lambda key: -self._counts[key]):
            name = unicodedata.normalize("NFC", self._categories[key])
            if by_name.setdefault(name, key) != key and self._counts[key]:
                raise ValueError(f"{self._path} has two categories that are called {name!r}")
        labels = named_labels(names, first_label)
        ids = {label: by_name[name] for label, name in labels.items() if name in by_name}
        faults = []
        if unknown := [name for name in labels.values() if name not in by_name]:
            faults.append(f"only the model has {_some(unknown)}")
        if missed := [n for n, key in by_name.items() if self._counts[key] and n not in names]:
            faults.append(f"only the file has {_some(missed)}")
        if faults and not (only_shared and ids):
            advice = "add --shared-classes to score the others" if ids else "give --classes FILE"
            raise ValueError(
                f"the classes of {model} and {self._path} differ: {'; '.join(faults)}. "
                f"Rename them, or {advice}"
            )
        return Classes(ids, {key: self._categories[key] for key in ids.values()}, None)
