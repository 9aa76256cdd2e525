"""What the formats with a file for each photo share: where those files and their photos lie."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

from roideploy_export._data_sets.data_set import Category, DataSet, Image, Key
from roideploy_export._io.photos import find_files
from roideploy_export._io.text import read_text

_LABEL_FOLDERS = re.compile(r"annotations|labels|labeltxt.*|annfiles|obj_.+_data", re.IGNORECASE)
_PHOTO_FOLDERS = ("JPEGImages", "images")
_NO_LABELS = re.compile(r"classes\.txt|readme(\..+)?\.txt|.+\.aux\.xml", re.IGNORECASE)


def label_folder(path: Path) -> Path | None:
    """The nearest one at or above `path` that has a usual name."""
    folders = (path, *path.parents)
    return next((folder for folder in folders if _LABEL_FOLDERS.fullmatch(folder.name)), None)


def label_files(folder: Path, ending: str) -> list[Path]:
    """If some lie in a folder that is named for them, the others are lists and notes."""
    files = [file for file in find_files(folder, ending) if not _NO_LABELS.fullmatch(file.name)]
    return [file for file in files if label_folder(file.relative_to(folder))] or files


def _among_photos(path: Path) -> Path | None:
    """The same path in the folder of photos, if that lies beside the folder of labels."""
    path = Path(os.path.abspath(path))
    if labels := label_folder(path):
        for photos in map(labels.with_name, _PHOTO_FOLDERS):
            if (photos / path.relative_to(labels)).parent.is_dir() and photos.is_dir():
                return photos / path.relative_to(labels)
    return None


def add_images(data: DataSet, folder: Path, files: list[Path]) -> Iterator[tuple[Path, Key]]:
    """An image is named for its file, by the path that its photo usually has."""
    beside = _among_photos(folder)
    data.photo_folder = beside if beside and beside.is_dir() else folder
    data.files += files
    parts = {file.parent.relative_to(folder).as_posix() for file in files}
    if len(parts) > 1 and (training := [part for part in parts if "train" in part.lower()]):
        warnings.warn(
            f"all {len(files)} photos of {folder} count, those of {min(training)} too. For one "
            "part, name its own folder",
            stacklevel=1,
        )
    root = os.path.abspath(data.photo_folder)
    for file in files:
        name = file.relative_to(folder)
        if (photo := _among_photos(file)) and photo.is_relative_to(root):
            name = photo.relative_to(root)
        # A folder such as obj_train_data has the photos too, so it stays in their path.
        elif (labels := label_folder(name)) and not labels.name.startswith("obj_"):
            name = labels.parent / name.relative_to(labels)
        key = name.with_suffix("").as_posix()
        if key in data.images:
            raise ValueError(f"{folder} has two files for the photo {key}: name the folder of one")
        data.images[key] = Image(key, key)
        yield file, key


def name_categories(data: DataSet) -> None:
    """For a format whose objects have their class's name for its key."""
    names = sorted(map(str, data.counts))
    data.categories = {name: Category(number, name) for number, name in enumerate(names, 1)}


@contextlib.contextmanager
def reading(data: DataSet, place: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, OverflowError, ParseError) as error:
        raise ValueError(f"{place} is not in {data.format}'s format: {error}") from None


def rows(file: Path) -> Iterator[tuple[str, list[str]]]:
    """The place and the words of each line that has any."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if words := line.split():
            yield f"line {number} of {file}", words
