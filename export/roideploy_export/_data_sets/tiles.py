"""Cuts large photos into tiles, each of which `quantize` and `tune` then take as a photo.

So their time is bounded, and one photo can give both the examples and their check.
"""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.rectangles import around
from roideploy._detector.settings import Settings, Size
from roideploy._detector.tiles import fits_a_tile, tile_pixels
from roideploy._detector.tiles.windows import Grid, Window
from roideploy._photos.large import LargePhoto, as_large
from roideploy._photos.loading import Loading
from roideploy_export._data_sets.annotation import Annotation, annotations_of
from roideploy_export._data_sets.data_set import DataSet, Image, Key, Record
from roideploy_export._data_sets.photos import expect_stated_size
from roideploy_export._io.photos import spread
from roideploy_export._io.table import tracked

_WITH_OBJECTS = 0.75  # the share of the tiles that have some, where a photo has so many


def _extent(thing: Annotation) -> Array:
    """x1, y1, x2 and y2 around it, at any angle."""
    if len(thing.bbox) == 4 and not thing.rotation:
        x, y, width, height = around(np.vstack(thing.polygons)) if thing.polygons else thing.bbox
        return np.array([x, y, x + width, y + height])
    centre = thing.bbox[:2] + (thing.bbox[2:] / 2 if len(thing.bbox) == 4 else 0)
    reach = math.hypot(*thing.bbox[2:4]) / 2
    return np.concatenate([centre - reach, centre + reach])


def _in_tile(thing: Annotation, start: Array, size: Size, is_cut: bool) -> Record:
    """One that the tile cuts is a crowd, in which any detection is neither right nor wrong."""
    bbox, limits = thing.bbox - np.pad(start, (0, len(thing.bbox) - 2)), size[::-1]
    polygons = [polygon - start for polygon in thing.polygons]
    if is_cut:
        polygons = [polygon.clip(0, limits) for polygon in polygons]
        if len(bbox) == 4 and not thing.rotation:
            bbox = around(np.stack([bbox[:2], bbox[:2] + bbox[2:]]).clip(0, limits))
    runs = thing.runs and rle.in_window(thing.runs, int(start[1]), int(start[0]), size)
    return {
        "category_id": thing.category,
        "bbox": bbox.tolist(),
        "rotation": thing.rotation,
        "segmentation": runs or [polygon.ravel().tolist() for polygon in polygons],
        "keypoints": (thing.keypoints - [*start, 0]).ravel().tolist(),
        "area": thing.area,
        "iscrowd": thing.is_crowd or is_cut,
        "difficult": thing.is_difficult,
    }


class Cutter:
    """It writes the tiles to `folder`, and `settings` are those with which to read and run them."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._original, self._folder, self._numbers = settings, folder, itertools.count()
        self.settings = dataclasses.replace(settings, tile=None, overlap=0, loader="raw")

    def _grid(self, photo: LargePhoto) -> tuple[Grid, list[Window]]:
        """Its tiles share no pixels but at the photo's ends, and come in a seeded order."""
        grid = Grid(photo.shape[:2], self._original.tile or (), overlap=0)
        windows = list(grid)
        return grid, [windows[n] for n in np.random.default_rng(0).permutation(len(windows))]

    def _written(
        self, name: Path, photo: LargePhoto, windows: Sequence[Window]
    ) -> Iterator[tuple[Window, Path, Size]]:
        """Those that are not of one colour."""
        import tifffile

        for window in windows:
            if fits_a_tile(self._original, photo.shape[:2]):
                pixels = photo.window(0, 0, *photo.shape[:2])
            else:
                pixels = tile_pixels(self._original, photo, window)
            if (pixels != pixels[0, 0]).any():
                path = self._folder / f"{next(self._numbers)} {name.stem[:50]}.tif"
                layout = "contig" if pixels.shape[2] > 1 else None
                bands = pixels if layout else pixels[..., 0]
                tifffile.imwrite(path, bands, photometric="minisblack", planarconfig=layout)
                yield window, path, (pixels.shape[0], pixels.shape[1])

    def _opened(
        self, files: Sequence[Path], loading: Loading, limit: int
    ) -> Iterator[tuple[Path, LargePhoto, int]]:
        """Also each one's share of the tiles."""
        chosen = spread(files, limit)
        for file in tracked(chosen, "Cutting tiles"):
            try:
                photo = as_large(file, loading)
            except ValueError as error:
                if len(chosen) == 1:
                    raise
                warnings.warn(f"{error}. It is left out", stacklevel=1)
            else:
                yield file, photo, math.ceil(limit / len(chosen))

    def _expect_some(self, count: int, files: Sequence[Path]) -> None:
        if files and not count:
            raise ValueError(f"no tile of these photos shows anything, such as of {files[0]}")

    def cut_photos(self, files: Sequence[Path], limit: int) -> list[Path]:
        tiles: list[Path] = []
        for file, photo, share in self._opened(files, self._original.loading.with_any_turn, limit):
            written = self._written(file, photo, self._grid(photo)[1])
            tiles += (path for _, path, _ in itertools.islice(written, share))
        self._expect_some(len(tiles), files)
        return tiles

    def cut_data_set(
        self, data: DataSet, photos: Mapping[Key, Path], limit: int
    ) -> tuple[DataSet, dict[Key, Path]]:
        """A new one, which must be closed too, and its photos."""
        tiles, paths = data.without_images(), dict[Key, Path]()
        keys, settings = {path: key for key, path in photos.items()}, self._original
        for file, photo, share in self._opened(list(keys), settings.loading, limit):
            image, size = data.images[keys[file]], photo.shape[:2]
            expect_stated_size(data.name, image, file, size, settings.exif)
            things, (grid, windows) = annotations_of(data, keys[file], size), self._grid(photo)
            classes = dict.fromkeys(thing.category for thing in things)
            extents = np.reshape([_extent(thing) for thing in things], (-1, 4))
            met = {window: grid.meeting(window, extents) for window in windows}
            with_objects = [window for window in windows if met[window].size]
            first = with_objects[: math.ceil(_WITH_OBJECTS * share)]
            written = self._written(file, photo, list(dict.fromkeys(first + windows)))
            for window, path, own_size in itertools.islice(written, share):
                key, start = path.name, grid.frame(window)[:2]
                tiles.images[key] = Image(key, key, own_size, image.absent, image.partly_annotated)
                paths[key], cuts = path, grid.cuts(window, extents[met[window]], margins=0)
                for n, sides in zip(met[window], cuts, strict=True):
                    is_cut = bool(sides.any())
                    record = _in_tile(things[n], start, own_size, is_cut)
                    # A part may be taken for any class.
                    for category in classes if is_cut else [things[n].category]:
                        tiles.add_object(key, record | {"category_id": category})
        self._expect_some(len(paths), list(keys))
        return tiles, paths
