"""Finds which photo each image of a data set is.

A photo is an image if one of their two paths is the end of the other. The photo's begins at the
folder that the user named, so camera2/15.png is never taken for camera1/15.png.
"""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from roideploy._detector.settings import Size
from roideploy_export._data_sets.data_set import DataSet, Image, Key, sorted_keys
from roideploy_export._io.photos import expanded, find_photos
from roideploy_export._io.text import composed

Parts = tuple[str, ...]


def _loosely(name: str) -> str:
    return re.sub(r"\s|%20", "_", composed(name)).casefold()


class _Index:
    def __init__(self, images: Mapping[Key, Parts]) -> None:
        self._whole, self._endings = defaultdict(list), defaultdict(list)
        for key, parts in images.items():
            self._whole[parts].append(key)
            for length in range(1, len(parts) + 1):
                self._endings[parts[-length:]].append(key)

    def best(self, absolute: Parts, depth: int) -> tuple[float, list[Key]]:
        """The images that share the longest ending with a photo, and how long that is."""
        if keys := self._whole.get(absolute[-depth:]):
            return math.inf, keys
        for length in range(len(absolute), 0, -1):
            if keys := (self._endings if length >= depth else self._whole).get(absolute[-length:]):
                return length, keys
        return 0, []


def _match(
    data: DataSet, wanted: Iterable[Key], depths: Mapping[Path, int], spell: Callable[[str], str]
) -> dict[Key, Path]:
    images = {key: tuple(map(spell, data.images[key].parts)) for key in wanted}
    index, fits = _Index(images), {}
    for photo, depth in depths.items():
        path = Path(os.path.abspath(photo if data.is_one_file else photo.with_suffix("")))
        fits[photo] = index.best(tuple(map(spell, path.parts)), depth)
    found: dict[Key, Path] = {}
    for photo in sorted(fits, key=lambda photo: -fits[photo][0]):
        length, keys = fits[photo]
        keys = [key for key in keys if key not in found or fits[found[key]][0] == length]
        if len(names := {images[key]: data.images[key].name for key in keys}) > 1:
            first, second, *_ = names.values()
            raise ValueError(f"{photo} could be {first} of {data.name}, or {second}")
        for key in keys:
            if found.setdefault(key, photo) != photo:
                raise ValueError(
                    f"{found[key]} and {photo} could both be {data.images[key].name} of "
                    f"{data.name}: name a folder that has only the right one"
                )
    return found


def match_photos(
    data: DataSet, depths: Mapping[Path, int], known: Mapping[Key, Path]
) -> dict[Key, Path]:
    """Adds to those that are known. A photo's depth is how many parts of its path must fit."""
    found = dict(known)
    for spell in (composed, _loosely):
        taken = set(found.values())
        rest = {photo: depth for photo, depth in depths.items() if photo not in taken}
        found |= _match(data, [key for key in data.images if key not in found], rest, spell)
    return found


def _depths(photos: Iterable[Path], folder: Path) -> dict[Path, int]:
    skipped = len(Path(os.path.abspath(folder)).parts)
    return {photo: len(Path(os.path.abspath(photo)).parts) - skipped for photo in photos}


def _add_backgrounds(
    data: DataSet, found: dict[Key, Path], depths: Mapping[Path, int], skip_missing: bool
) -> None:
    """In YOLO's format, a photo with no file has no objects."""
    if data.format != "YOLO":
        return
    taken, folders = set(found.values()), {photo.parent for photo in found.values()}
    others = [p for p in depths if p not in taken and not folders.isdisjoint(p.parents)]
    if len(others) <= len(taken):
        for photo in others:
            name = "/".join(photo.parts[-depths[photo] :])
            data.images[name], found[name] = Image(name, name), photo
    elif not skip_missing:
        raise ValueError(
            f"most photos have no file in {data.name}, such as {others[0]}. If they have no "
            "objects, give each an empty file. To leave them out, add --skip-missing"
        )


def locate_photos(data: DataSet, folder: Path | None, skip_missing: bool) -> dict[Key, Path]:
    """In the order of their ids, which settles ties between scores."""
    root = folder or data.photo_folder
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}")
    named = {key: root / image.name.replace("\\", "/") for key, image in data.images.items()}
    found = {
        key: path
        for key, path in named.items()
        if data.is_one_file and (not folder or path.is_relative_to(root)) and os.path.isfile(path)
    }
    depths = _depths(find_photos([root]).files if len(found) < len(named) else [], root)
    found = match_photos(data, depths, found)
    missing = [data.images[key].name for key in named if key not in found]
    if not found:
        example = f", such as {missing[0]}" if missing else ""
        advice = "" if folder else ": name their folder with --images"
        raise FileNotFoundError(f"{root} has no photo of {data.name}{example}{advice}")
    if missing and not skip_missing:
        raise FileNotFoundError(
            f"{root} lacks {len(missing)} of the {len(named)} photos of {data.name}, "
            f"such as {missing[0]}. To score the rest, add --skip-missing"
        )
    _add_backgrounds(data, found, depths, skip_missing)
    return {key: found[key] for key in sorted_keys(found)}


def identify_photos(data: DataSet, paths: Sequence[str], photos: Sequence[Path]) -> dict[Path, Key]:
    """The image of each photo that has one. `paths` are the folders and files that gave them."""
    named = [Path(os.path.abspath(path)) for path in expanded(paths)]
    parents_by_drive = defaultdict(list)
    for file in itertools.filterfalse(os.path.isdir, named):
        parents_by_drive[Path(file.anchor)].append(file.parent)
    folders = [Path(os.path.commonpath(parents)) for parents in parents_by_drive.values()]
    folders += filter(os.path.isdir, named)
    depths: dict[Path, int] = {}
    for folder in folders:
        inside = (photo for photo in photos if folder in Path(os.path.abspath(photo)).parents)
        depths |= _depths(inside, folder)
    found = match_photos(data, depths, {})
    _add_backgrounds(data, found, depths, skip_missing=True)
    keys: dict[Path, Key] = {}
    for key, photo in found.items():
        if keys.setdefault(photo, key) != key:
            raise ValueError(f"{data.name} has two ids for {photo}: {keys[photo]!r} and {key!r}")
    if not keys:
        raise ValueError(f"{data.name} has none of these photos, such as {photos[0]}")
    return {photo: keys[photo] for photo in photos if photo in keys}


def ids_from_names(photos: Sequence[Path]) -> dict[Path, int] | None:
    """If each is named for a number of its own, as 000000000139.jpg is."""
    ids = {p: int(p.stem) for p in photos if p.stem.isascii() and p.stem.isdecimal()}
    return ids if len(set(ids.values())) == len(photos) else None


def expect_stated_size(
    data: str, image: Image, photo: object, size: Size, exif: str | None
) -> None:
    if (stated := image.size) and stated != size:
        other_rule = "ignore" if exif == "apply" else "apply"
        hint = f": if its EXIF tag turns it, give --exif {other_rule}"
        raise ValueError(
            f"{photo} is {size[1]}×{size[0]}, but {data} says {stated[1]}×{stated[0]}"
            + (hint if stated == size[::-1] else "")
        )
