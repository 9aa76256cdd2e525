"""Finds the peak of each heat map among the pixels of its box, with shapes that are fixed.

The frameworks enlarge the whole map to the box, bicubically. Here a first look takes a bounded
number of those pixels, and its highest peaks are followed in ever finer steps, down to one pixel.
"""

import math
from dataclasses import dataclass

import numpy as np

from roideploy._detector.settings import Settings
from roideploy_export._graph.tensor import FLOAT, INT, Tensor, join, where

_LOOKS_PER_CELL = 3  # an odd number, so that one falls on the centre of each
_CANDIDATES = 8
_NOWHERE = -1e30
_STEPS = 5  # to either side, in each round
_REACH = 3  # cells to either side that a candidate's pixels read, if they lie within two of it
_LONGEST_SIDE = 7000  # of a box, in a detector that sets no limit


def _cubic(distances: Tensor) -> Tensor:
    """Keys' kernel, with a = −0.75."""
    d = abs(distances).at_most(2)
    return where(d <= 1, (d * 1.25 - 2.25) * d * d + 1, (((d - 5) * d + 8) * d - 4) * -0.75)


@dataclass(frozen=True)
class _Axis:
    cells: int
    pixels: Tensor  # [R,1,1,1]

    def position(self, pixel: Tensor) -> Tensor:
        return self.cells / self.pixels * (pixel + 0.5) - 0.5

    @property
    def looks(self) -> int:
        return _LOOKS_PER_CELL * self.cells

    def looked_at(self, place: Tensor) -> Tensor:
        """The first look takes each pixel of a small box, and evenly spaced ones of a large one."""
        spaced = ((place + 0.5) * self.pixels / self.looks).floor()
        return where(self.pixels < self.looks, place, spaced).at_most(self.pixels - 1)

    def first_look(self) -> tuple[Tensor, Tensor]:
        """Weights [R,1,looks,cells], and [R,1,looks,1], which is far below zero past the box."""
        places = self.pixels.builder.constant(np.arange(self.looks)[:, None])
        extended = np.arange(-2, self.cells + 2)
        folding = extended.clip(0, self.cells - 1)[:, None] == np.arange(self.cells)
        weights = _cubic(self.position(self.looked_at(places)) - extended) @ folding
        return weights, (places >= self.pixels).cast(FLOAT) * _NOWHERE

    def start(self, place: Tensor) -> tuple[Tensor, Tensor]:
        """The pixel at a place of the first look, and the cell that is nearest to it."""
        pixel = self.looked_at(place)
        return pixel, self.position(pixel).round()

    def around(self, pixel: Tensor, cell: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Pixels [R,K,candidates,steps], and their weights for the cells around `cell`."""
        step = (self.pixels / (self.cells * _STEPS**level)).ceil()
        pixels = (pixel + step * np.arange(-_STEPS, _STEPS + 1)).clip(0, self.pixels - 1)
        pixels = where(abs(self.position(pixels) - cell) <= _REACH - 1, pixels, pixel)
        offsets = (self.position(pixels) - cell).unsqueeze(4)
        return pixels, _cubic(offsets - np.arange(-_REACH, _REACH + 1))

    def patch(self, cell: Tensor) -> Tensor:
        return (cell + np.arange(-_REACH, _REACH + 1)).clip(0, self.cells - 1).cast(INT)


def _row_and_column(indices: Tensor, width: int) -> tuple[Tensor, Tensor]:
    rows = indices // width
    return rows, indices - rows * width


def _peaks(maps: Tensor, down: _Axis, across: _Axis, rounds: int) -> tuple[Tensor, Tensor, Tensor]:
    """From [R,K,H,W] to the column, the row and the height of each peak, as [R,K,1]."""
    (to_rows, no_row), (to_columns, no_column) = down.first_look(), across.first_look()
    looked = to_rows @ maps @ to_columns.transpose(0, 1, 3, 2)
    looked = looked + (no_row + no_column.transpose(0, 1, 3, 2))
    highest_near = looked.apply("MaxPool", kernel_shape=[3, 3], pads=[1] * 4)
    _, indices = where(looked < highest_near, _NOWHERE, looked).reshape(0, 0, -1).top_k(_CANDIDATES)
    rows, columns = _row_and_column(indices.unsqueeze(3), across.looks)
    (y, y_cell), (x, x_cell) = down.start(rows.cast(FLOAT)), across.start(columns.cast(FLOAT))

    cells = down.patch(y_cell).unsqueeze(4) * across.cells + across.patch(x_cell).unsqueeze(3)
    patches = maps.reshape(0, 0, -1).gather_elements(cells.reshape(0, 0, -1), 2)
    patches = patches.reshape(0, 0, _CANDIDATES, 2 * _REACH + 1, -1)
    for level in range(1, rounds + 1):
        ys, y_weights = down.around(y, y_cell, level)
        xs, x_weights = across.around(x, x_cell, level)
        heights = y_weights @ patches @ x_weights.transpose(0, 1, 2, 4, 3)
        peaks, indices = heights.reshape(0, 0, 0, -1).top_k(1)
        rows, columns = _row_and_column(indices, 2 * _STEPS + 1)
        y, x = ys.gather_elements(rows, 3), xs.gather_elements(columns, 3)
    peaks, indices = peaks.gather(0, 3).top_k(1)
    x, y = (at.gather(0, 3).gather_elements(indices, 2) for at in (x, y))
    return x, y, peaks


def find(
    settings: Settings, maps: Tensor, boxes: Tensor, ratio: Tensor, cells: tuple[int, int]
) -> dict[str, Tensor]:
    """From heat maps [R,K,*cells] over boxes [R,4] in the resized image."""
    longest = _LONGEST_SIDE
    if settings.resize != "none":
        longest = min(max(settings.size_range()[1]), longest)
    rounds = max(math.ceil(math.log(longest / min(cells), _STEPS)), 1)
    starts = boxes.columns(0, 2).unsqueeze(1)
    sides = (boxes.columns(2, 4).unsqueeze(1) - starts).at_least(1)
    pixels = sides.ceil()
    across, down = (_Axis(cells[1 - n], pixels.columns(n, n + 1).unsqueeze(3)) for n in (0, 1))
    x, y, peaks = _peaks(maps, down, across, rounds)
    points = ((join(x, y) + 0.5) * (sides / pixels) + starts) * ratio
    if settings.rules.gives_keypoint_peaks:
        return {"keypoints": join(points, x * 0 + 1), "keypoints_scores": peaks.gather(0, 2)}
    totals = (maps - peaks.unsqueeze(3)).apply("Exp").sum(2, 3)
    return {"keypoints": join(points, 1 / totals.unsqueeze(2))}
