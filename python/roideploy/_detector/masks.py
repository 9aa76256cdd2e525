"""Lays each detection's small mask over its box in the photo."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roideploy._detector import rle
from roideploy._detector.resize import Array, linear
from roideploy._detector.settings import Settings, Size


class _Axis(NamedTuple):
    """How some pixels along one axis read a mask that has a border of zeros."""

    pixels: slice
    cells: Array  # [2,pixels]
    weights: Array


def _whole_pixels(start: np.float32, end: np.float32, size: int, cells: int) -> _Axis:
    """torchvision grows the box with the mask's border, and cuts it to whole pixels."""
    centre, half = (end + start) / 2, (end - start) / 2 * np.float32((cells + 2) / cells)
    first, last = int(np.float32(centre - half)), int(np.float32(centre + half))
    begin = max(first, 0)
    stop = max(min(last + 1, size), begin)
    taps = (
        part[:, begin - first : stop - first]
        for part in linear(cells + 2, max(last - first + 1, 1))
    )
    return _Axis(slice(begin, stop), *taps)


def _pixel_centres(start: np.float32, end: np.float32, size: int, cells: int) -> _Axis:
    first = min(max(math.floor(start) - 1, 0), size)
    stop = max(min(math.ceil(end) + 1, size), first)
    centres: Array = np.arange(first, stop, dtype=np.float32) + 0.5
    if end == start:  # mmdetection keeps such a box, and reads the middle of its mask
        shares: Array = np.where(centres == start, np.inf, 0.5).astype(np.float32)
    else:
        shares = (centres - start) / (end - start)
    at = (shares * cells + 0.5).clip(0, cells + 1)
    cell = np.minimum(np.floor(at), cells)
    taps = np.stack([cell, cell + 1]).astype(np.intp), np.stack([1 - (at - cell), at - cell])
    return _Axis(slice(first, stop), *taps)


class _Laid:
    """One mask, enlarged along x alone. Any pixel is then a mean of two of those values."""

    def __init__(self, settings: Settings, mask: Array, box: Array, size: Size) -> None:
        lay = _whole_pixels if settings.framework == "torchvision" else _pixel_centres
        self.down = lay(box[1], box[3], size[0], mask.shape[0])
        self.across = lay(box[0], box[2], size[1], mask.shape[1])
        bordered, (left, right), (stay, move) = np.pad(mask, 1), *self.across[1:]
        self._wide = bordered[:, left] * stay + bordered[:, right] * move

    def rows(self, rows: Array | slice) -> Array:
        (top, bottom), (stay, move) = self.down.cells[:, rows], self.down.weights[:, rows, None]
        return np.asarray(self._wide[top] * stay + self._wide[bottom] * move)

    def at(self, rows: Array, columns: Array) -> Array:
        (top, bottom), (stay, move) = self.down.cells.take(rows, 1), self.down.weights.take(rows, 1)
        return np.asarray(self._wide[top, columns] * stay + self._wide[bottom, columns] * move)


def _threshold(settings: Settings) -> np.float32:
    """The least probability that is part of a mask. Where they are returned, that is above 0.5."""
    if settings.framework == "torchvision":
        return np.float32(np.nextafter(np.float32(0.5), np.float32(1)))
    return np.float32(settings.mask_threshold if settings.mask_threshold >= 0 else 128 / 255)


def dense_masks(settings: Settings, masks: Array, boxes: Array, size: Size) -> Array:
    """torchvision's probabilities [N,1,H,W], or the others' booleans or bytes [N,H,W]."""
    convert: Callable[[Array], Array]
    if settings.framework == "torchvision":
        pasted, convert = np.zeros((len(masks), 1, *size), np.float32), lambda values: values
    elif settings.mask_threshold < 0:
        pasted, convert = np.zeros((len(masks), *size), np.uint8), lambda values: values * 255
    else:
        least = _threshold(settings)
        pasted, convert = np.zeros((len(masks), *size), bool), lambda values: values >= least
    for target, mask, box in zip(pasted, masks, boxes, strict=True):
        laid = _Laid(settings, mask, box, size)
        target[..., laid.down.pixels, laid.across.pixels] = convert(laid.rows(slice(None)))
    return pasted


def _changes(laid: _Laid, threshold: np.float32) -> tuple[Array, Array]:
    """The columns and rows at which the mask starts or ends, down each column in turn.

    Between two cells a column only rises or only falls, so only such spans' ends are computed.
    """
    count = laid.down.cells.shape[1]
    later_spans = np.flatnonzero(np.diff(laid.down.cells).any(0)) + 1
    knots = np.unique(np.concatenate([[0, count - 1], later_spans - 1, later_spans]))
    values = laid.rows(knots).T
    inside = np.pad(values >= threshold, ((0, 0), (1, 1)))
    columns, after = np.nonzero(inside[:, 1:] != inside[:, :-1])
    bounds = np.concatenate([[-1], knots, [count]])
    low, rows = bounds[after], bounds[after + 1]

    within = np.flatnonzero(rows - low > 1)
    x, knot, low, high = columns[within], after[within], low[within], rows[within]
    start, end, becomes = values[x, knot - 1], values[x, knot], inside[x, knot + 1]
    guess = np.ceil(low + (threshold - start) / (end - start) * (high - low)).astype(np.intp)
    guess = guess.clip(low + 1, high)
    # A rounding may put the change one row off.
    is_late = (laid.at(guess - 1, x) >= threshold) == becomes
    is_early = (laid.at(guess, x) >= threshold) != becomes
    rows[within] = guess - is_late + is_early
    return columns, rows


def run_length_masks(settings: Settings, masks: Array, boxes: Array, size: Size) -> list[rle.RLE]:
    """Each costs about its box's width, and no pixel is made."""
    encoded = []
    for mask, box in zip(masks, boxes, strict=True):
        laid, places = _Laid(settings, mask, box, size), np.zeros(0, np.int64)
        if laid.down.cells.size and laid.across.cells.size:
            columns, rows = _changes(laid, _threshold(settings))
            places = (columns + laid.across.pixels.start) * size[0] + rows + laid.down.pixels.start
            # A run may go on from the foot of a column to the head of the next.
            joins = np.flatnonzero(places[1:] == places[:-1])
            places = np.delete(places, np.concatenate([joins, joins + 1]))
        encoded.append(rle.encode(places, *size))
    return encoded
