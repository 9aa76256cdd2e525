"""Finds the objects of a large photo in tiles, each of which the model takes as a photo.

First a grid of tiles covers the photo, and coarser grids cover shrunken copies of it. An object
that every tile cuts then gets a *second look*, in a window of its own.
"""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._core.cpu import Cpu
from roideploy._detector.results import enclosing_boxes, in_photo, pasted
from roideploy._detector.settings import Settings, Size
from roideploy._detector.tiles.merging import Joined, merged
from roideploy._detector.tiles.sightings import Sightings
from roideploy._detector.tiles.windows import FIT, Grid, Window
from roideploy._photos.large import LargePhoto

Tile = int | Sequence[int]
Progress = Callable[[int, int], None]  # the tiles that are done, and all that are known of
# From the pixels of tiles to each one's rows of the graph's outputs.
Run = Callable[[Iterable[Array]], Iterable[Mapping[str, Array]]]

_LEAST_TILE = 32
_USUAL_OVERLAP = 1 / 5
_LEAST_SCORE = 0.2  # of a part that gets a second look


def _is_whole_number(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def with_tiles(settings: Settings, tile: Tile | None, overlap: int | None) -> Settings:
    """With those of the two that are given. A `tile` of 0 takes every photo whole."""
    given: Any = settings.tile if tile is None else tile
    if given is None or (_is_whole_number(given) and given == 0):
        if overlap is not None:
            raise ValueError("overlap is that of tiles: give their size too, as tile or --tile")
        return dataclasses.replace(settings, tile=None, overlap=0)
    sides = list(given) if isinstance(given, Iterable) else [given, given]
    if len(sides) != 2 or not all(_is_whole_number(n) and n >= _LEAST_TILE for n in sides):
        raise ValueError(
            f"tile is {given!r}, but must be a whole number of pixels from {_LEAST_TILE} up, or a "
            "height and a width"
        )
    if overlap is None:
        overlap = settings.overlap if tile is None else round(_USUAL_OVERLAP * min(sides))
    if not (_is_whole_number(overlap) and 0 <= overlap <= 0.75 * min(sides)):
        raise ValueError(
            f"overlap is {overlap!r}, but must be a whole number of pixels, from 0 to three "
            f"quarters of the tile's {min(sides)}"
        )
    if settings.takes_boxes or settings.panoptic:
        model = "a panoptic model" if settings.panoptic else "a model that takes boxes"
        raise ValueError(f"{model} takes no tile: give it each window as a photo")
    return dataclasses.replace(settings, tile=[*map(int, sides)], overlap=int(overlap))


def fits_a_tile(settings: Settings, size: Size) -> bool:
    """Such a photo runs whole, as every photo does with no tiles."""
    return all(side <= own for side, own in zip(size, settings.tile or size, strict=True))


def tile_pixels(settings: Settings, photo: LargePhoto, window: Window) -> Array:
    """Where the photo ends, the model's mean fills the tile, so that all are resized alike."""
    assert settings.tile is not None
    height, width = settings.tile
    pixels = photo.window(window.top, window.left, height, width, window.scale)
    if pixels.shape[:2] == (height, width):
        return pixels
    mean = np.array(settings.mean)[settings.channel_indices] * settings.white
    tile = np.full(
        (height, width, len(mean)), mean if pixels.dtype.kind == "f" else mean.round(), pixels.dtype
    )
    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
    return tile


def _moved(rows: Mapping[str, Array], window: Window) -> dict[str, Array]:
    """From the window's pixels to the photo's."""
    x, y, scale = window.left, window.top, window.scale
    is_rotated = "corners" in rows
    changes = {  # what is added, and the factor after that
        "boxes": ([x, y, 0, 0, 0], [scale] * 4 + [1]) if is_rotated else ([x, y, x, y], [scale]),
        "corners": ([x, y], [scale]),
        "keypoints": ([x, y, 0], [scale, scale, 1]),
        "mask_boxes": ([x, y, x, y], [scale]),
    }
    return dict(rows) | {
        name: ((rows[name] + offset) * factor).astype(rows[name].dtype)
        for name, (offset, factor) in changes.items()
        if name in rows
    }


class _Search:
    def __init__(
        self, settings: Settings, photo: LargePhoto, run: Run, cpu: Cpu, progress: Progress | None
    ) -> None:
        assert settings.tile is not None
        self._settings, self._photo, self._run, self._cpu = settings, photo, run, cpu
        self._tile: Size = settings.tile[0], settings.tile[1]
        self._grid = Grid(photo.shape[:2], self._tile, settings.overlap)
        self._progress, self._done, self._known = progress, 0, 0

    def _seen_in(
        self, windows: Sequence[Window] | Grid
    ) -> Iterator[tuple[Window, dict[str, Array], Array]]:
        """Also each one's detections in the photo's pixels, and where those reach a seam [N,4]."""
        tiles = (tile_pixels(self._settings, self._photo, window) for window in windows)
        for outputs, window in zip(self._run(tiles), windows, strict=True):
            rows = _moved(in_photo(self._settings, outputs, self._tile, self._cpu), window)
            yield window, rows, self._grid.cuts(window, enclosing_boxes(rows))
            self._done += 1
            if self._progress:
                self._progress(self._done, self._known)

    def _kept(
        self, window: Window, rows: Mapping[str, Array], cuts: Array, kept: Array
    ) -> Sightings:
        size, boxes = self._photo.shape[:2], enclosing_boxes(rows)
        kept = kept & (boxes[:, :2] + boxes[:, 2:] < 2 * np.array(size[::-1])).all(1)  # not filling
        found = pasted(self._settings, {k: v[kept] for k, v in rows.items()}, size, True, self._cpu)
        if "masks" in found:
            found["masks"] = np.array(found["masks"], object)
        frame, limits = self._grid.frame(window), np.array(size[::-1], np.float32)
        if not self._settings.is_rotated and (frame[2:] > limits).any():
            found["boxes"] = np.minimum(found["boxes"], np.tile(limits, 2))
            if "keypoints" in found:
                found["keypoints"][..., :2] = np.minimum(found["keypoints"][..., :2], limits)
        # A model misreads an object that leaves it no surroundings, so that counts as a part too.
        is_part = cuts.any(1) | (self._grid.size_in_tiles(boxes) > FIT * window.scale)
        return Sightings(found, np.tile(frame, (kept.sum(), 1)), is_part[kept])

    def _in_grid(self, grid: Grid, finer: Grid | None) -> Iterator[Sightings]:
        for window, rows, cuts in self._seen_in(grid):
            boxes = enclosing_boxes(rows)
            # The next tile has seen all that this one saw of such an object, and more.
            kept = np.asarray(~((cuts[:, :2] | cuts[:, 2:]) & grid.spans(boxes)).any(1))
            if finer:  # whose tiles and second looks are sharper
                kept &= (grid.size_in_tiles(boxes) > FIT * finer.scale) & ~finer.spans(boxes).all(1)
            yield self._kept(window, rows, cuts, kept)

    def _in_grids(self, grids: Sequence[Grid]) -> Iterator[Sightings]:
        """Which come finest first."""
        yield from self._in_grid(grids[0], finer=None)
        for finer, grid in itertools.pairwise(grids):
            yield from self._in_grid(grid, finer)

    def _second_looks(self, windows: Sequence[Window]) -> Iterator[Sightings]:
        self._known += len(windows)
        for window, rows, cuts in self._seen_in(windows):
            boxes = enclosing_boxes(rows)
            if window.scale == 1:
                is_new = ~self._grid.spans(boxes, margins=2).all(1)
            else:
                is_new = self._grid.size_in_tiles(boxes) > FIT * window.scale / 2.5
            yield self._kept(window, rows, cuts, np.asarray(is_new & ~cuts.any(1)))

    def run(self) -> dict[str, Array]:
        settings, grid = self._settings, self._grid
        grids = [grid, *grid.coarser(self._photo.overview_scale)]
        self._known = sum(map(len, grids))
        found = Sightings.of_all(list(self._in_grids(grids)))
        # A shrunken tile takes clutter for objects, so it only points to what can be seen sharper.
        scales = found.frame_widths // self._tile[1]
        is_hint = ~found.is_part & (grid.scales_for(enclosing_boxes(found.rows)) < scales)
        joined = Joined(settings, found[found.is_part], grid.margin)
        open_cases = Sightings.of_all([joined.objects, found[is_hint]]).rows
        sure = enclosing_boxes(open_cases)[open_cases["scores"] >= _LEAST_SCORE]
        windows = set(grid.windows_around(sure)).difference(*grids)
        again = self._second_looks(sorted(windows))
        whole = Sightings.of_all([found[~(found.is_part | is_hint)], *again])
        return merged(settings, whole, joined)


def detect_in_tiles(
    settings: Settings, photo: LargePhoto, run: Run, cpu: Cpu, progress: Progress | None = None
) -> dict[str, Any]:
    """What `finish` gives for a photo, with the masks as runs."""
    rows: dict[str, Any] = _Search(settings, photo, run, cpu, progress).run()
    if "masks" in rows:
        rows["masks"] = rows["masks"].tolist()
    return rows
