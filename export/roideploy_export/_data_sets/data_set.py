"""The photos, classes and objects of a data set, whichever format they were read from."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from roideploy._core.arrays import Array
from roideploy._detector.settings import Size

Record = dict[str, Any]
Key = int | str  # of an image or a category
Format = Literal["COCO", "LVIS", "VOC", "YOLO", "DOTA"]


def sorted_keys(keys: Iterable[Key]) -> list[Key]:
    """Numbers come before text."""
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


@dataclass(frozen=True)
class Image:
    id: Any  # as the file spells it
    name: str  # the photo's path. The formats with a file for each photo give it no ending
    size: Size | None = None
    # In LVIS, a photo was searched only for the classes of its objects, and for the absent ones.
    absent: frozenset[Key] = frozenset()
    partly_annotated: frozenset[Key] = frozenset()

    @property
    def parts(self) -> tuple[str, ...]:
        return PureWindowsPath(self.name).parts  # which takes either kind of slash


@dataclass(frozen=True)
class Category:
    id: Any  # as the file spells it
    name: str
    frequency: str | None = None  # LVIS's
    is_thing: bool = True  # and not stuff


def _object_store() -> sqlite3.Connection:
    database = sqlite3.connect("")  # a temporary file, which SQLite removes
    database.execute("CREATE TABLE objects (image TEXT, record TEXT)")
    database.execute("CREATE TABLE segments (image TEXT PRIMARY KEY, record TEXT)")
    database.execute("CREATE INDEX images ON objects (image)")
    return database


@dataclass
class DataSet:
    """Its objects are COCO's records, and wait on the disk. It must be closed."""

    name: str
    format: Format = "COCO"
    photo_folder: Path = Path()  # where this format usually has them
    images: dict[Key, Image] = field(default_factory=dict)
    categories: dict[Key, Category] = field(default_factory=dict)  # in the file's order
    has_class_names: bool = True
    counts: Counter[Key] = field(default_factory=Counter)  # of the objects, by category
    files: list[Path] = field(default_factory=list)  # that were read
    segment_folder: Path | None = None  # of the PNGs, if it is panoptic. Its objects are the things
    last_png: tuple[Path, Array] | None = None  # of those, with the ids that were read from it
    _objects: sqlite3.Connection = field(default_factory=_object_store)

    @property
    def is_one_file(self) -> bool:
        return self.format in ("COCO", "LVIS")

    @property
    def lists_its_classes(self) -> bool:
        """The others know only the names that their objects have."""
        return self.format not in ("VOC", "DOTA")

    def nominal_size(self, image: Key) -> Size | None:
        """With which its objects can be checked. Shares of a photo need no true one for that."""
        return self.images[image].size or (None if self.is_one_file else (1000, 1000))

    def without_images(self) -> "DataSet":
        """Another of the same classes, which counts them as this does."""
        return replace(self, images={}, counts=self.counts.copy(), _objects=_object_store())

    def close(self) -> None:
        self._objects.close()

    def add_object(self, image: Key, record: Record) -> None:
        self._objects.execute(
            "INSERT INTO objects VALUES (?, ?)", (ascii(image), json.dumps(record))
        )
        self.counts[record["category_id"]] += 1

    def objects(self, image: Key) -> list[Record]:
        query = "SELECT record FROM objects WHERE image = ? ORDER BY rowid"
        return [json.loads(text) for (text,) in self._objects.execute(query, (ascii(image),))]

    def add_segments(self, image: Key, record: Record) -> None:
        query = "INSERT OR REPLACE INTO segments VALUES (?, ?)"
        self._objects.execute(query, (ascii(image), json.dumps(record)))

    def segments(self, image: Key) -> Record | None:
        """Its `file_name` and `segments_info`."""
        query = "SELECT record FROM segments WHERE image = ?"
        row = self._objects.execute(query, (ascii(image),)).fetchone()
        return None if row is None else dict(json.loads(row[0]))
