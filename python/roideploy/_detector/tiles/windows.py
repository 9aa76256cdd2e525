"""Where the tiles lie on a photo. Pairs are x and y, and boxes are x1, y1, x2 and y2."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.settings import Size

FIT = 0.6  # of a tile's sides, up to which an object is seen well in a window of its own
_MARGIN = 0.02  # of a tile's shorter side. A box that ends so near a seam may go on beyond it
_SHRINKING = 4  # from one grid to the next


class Window(NamedTuple):
    """A tile of the photo shrunken by `scale`. Its corner is in that picture's pixels."""

    scale: int
    top: int
    left: int


class Grid:
    """Tiles over the whole photo. The last of a row or a column moves back to end with it."""

    def __init__(self, size: Size, tile: Sequence[int], overlap: int, scale: int = 1) -> None:
        self.size, self.overlap, self.scale = size, overlap, scale
        self.tile, self._extent = np.array(tile[::-1]), np.array(size[::-1])
        self.margin = max(min(_MARGIN * min(tile), overlap / 4), 1)
        lasts = (-(-self._extent // scale) - self.tile).clip(0).tolist()
        steps = (self.tile - overlap).tolist()
        self._starts = [
            np.array([*range(0, n, step), n]) for n, step in zip(lasts, steps, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._starts[0]) * len(self._starts[1])

    def __iter__(self) -> Iterator[Window]:
        lefts, tops = (starts.tolist() for starts in self._starts)
        return (Window(self.scale, top, left) for top, left in itertools.product(tops, lefts))

    def coarser(self, least_scale: int) -> Iterator["Grid"]:
        """Grids over ever more shrunken photos, down to one of a single tile."""
        last = 2 ** math.ceil(math.log2((self._extent / self.tile).max()))
        scale = self.scale
        while scale < last:
            scale = min(max(scale * _SHRINKING, least_scale), last)
            yield Grid(self.size, self.tile[::-1].tolist(), self.overlap, scale)

    def frame(self, window: Window) -> Array:
        """Its box in the photo."""
        start = np.array([window.left, window.top])
        return np.asarray(np.concatenate([start, start + self.tile]) * window.scale)

    def _interiors(self, corners: Array, scales: Array | int, margins: float) -> Array:
        """Of windows, by their left and top [...,2]. Where the photo ends, there is no limit."""
        starts, ends = corners * scales, (corners + self.tile) * scales
        margin = margins * self.margin * scales
        starts = np.where(starts > 0, starts + margin, -np.inf)
        return np.concatenate([starts, np.where(ends < self._extent, ends - margin, np.inf)], -1)

    def cuts(self, window: Window, boxes: Array, margins: float = 1) -> Array:
        """[N,4]: which sides of each box leave its *interior*, within which objects are whole."""
        interior = self._interiors(np.array([window.left, window.top]), window.scale, margins)
        return np.asarray((boxes - interior) * [-1, -1, 1, 1] > 0)

    def meeting(self, window: Window, boxes: Array) -> Array:
        """The indices of the boxes that lie in it, if only in part."""
        frame = self.frame(window)
        return np.flatnonzero(((boxes[:, :2] < frame[2:]) & (boxes[:, 2:] > frame[:2])).all(1))

    def spans(self, boxes: Array, margins: float = 1) -> Array:
        """[N,2]: whether the interior of some column of tiles spans a box, and of some row."""
        boxes, margin, spanned = boxes / self.scale, margins * self.margin, []
        for axis, starts in enumerate(self._starts):
            last_before = np.searchsorted(starts[1:] + margin, boxes[:, axis], "right")
            ends = np.append(starts[:-1] + self.tile[axis] - margin, np.inf)
            spanned.append(boxes[:, 2 + axis] <= ends[last_before])
        return np.stack(spanned, 1)

    def size_in_tiles(self, boxes: Array) -> Array:
        """Each box's width or height, whichever is the greater share of a tile's."""
        return np.asarray(((boxes[:, 2:] - boxes[:, :2]) / self.tile).max(1))

    def scales_for(self, boxes: Array) -> Array:
        """The least at which each fits a window of its own."""
        return np.asarray(2 ** np.ceil(np.log2((self.size_in_tiles(boxes) / FIT).clip(1))), int)

    def windows_around(self, boxes: Array) -> list[Window]:
        """Few, such that each box is well inside one, which is shrunken no more than it must be."""
        boxes = boxes[np.argsort(-self.size_in_tiles(boxes), kind="stable")]
        scales = self.scales_for(boxes)[:, None]
        centres = (boxes[:, :2] + boxes[:, 2:]) / (2 * scales)
        lasts = -(-self._extent // scales) - self.tile
        corners = np.rint(centres - self.tile / 2).clip(0, lasts.clip(0)).astype(int)
        interiors = self._interiors(corners, scales, (1 - FIT) / 2 * self.tile.min() / self.margin)
        # A window is filed under each cell, of a tile's size, where it can hold a box's centre.
        cells = np.hstack([scales, centres // self.tile, corners // self.tile]).astype(int)
        filed: dict[tuple[int, int, int], list[list[float]]] = collections.defaultdict(list)
        chosen = []
        for n, (box, interior, cell) in enumerate(
            zip(boxes.tolist(), interiors.tolist(), cells.tolist(), strict=True)
        ):
            (x1, y1, x2, y2), (scale, x, y, column, row) = box, cell
            if not any(
                a <= x1 and b <= y1 and x2 <= c and y2 <= d for a, b, c, d in filed[scale, x, y]
            ):
                chosen.append(n)
                for across, down in ((0, 0), (0, 1), (1, 0), (1, 1)):
                    filed[scale, column + across, row + down].append(interior)
        return list(map(Window._make, np.hstack([scales, corners[:, ::-1]])[chosen].tolist()))
