"""Lays each detection's small mask over its box in the photo."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.resize import linear
from roideploy._detector.settings import Settings, Size

FINENESS = 4  # an end-to-end graph resamples a mask to that many cells for each of the head's


def resampled_cells(cells: int) -> int:
    """They run from the centre of the zero on one side of the mask to that on the other."""
    return FINENESS * (cells + 1) + 1


def cells_of_head(resampled: int) -> int:
    return (resampled - 1) // FINENESS - 1


class _Axis(NamedTuple):
    """How some pixels along one axis read a mask."""

    pixels: slice
    cells: Array  # [2,pixels]
    weights: Array


def _resized(first: int, stop: int, visible: slice, cells: int) -> _Axis:
    """The mask is resized to the pixels from `first` up to `stop`."""
    begin = max(first, visible.start)
    end = max(min(stop, visible.stop), begin)
    taps = (part[:, begin - first : end - first] for part in linear(cells, max(stop - first, 1)))
    return _Axis(slice(begin, end), *taps)


def grown(start: np.float32, end: np.float32, cells: int) -> tuple[int, int]:
    """torchvision grows the box with the mask's border, and cuts it to whole pixels."""
    centre, half = (end + start) / 2, (end - start) / 2 * np.float32((cells + 2) / cells)
    first, last = int(np.float32(centre - half)), int(np.float32(centre + half))
    return first, max(first, last) + 1


def _whole_pixels(start: np.float32, end: np.float32, size: int, cells: int) -> _Axis:
    return _resized(*grown(start, end, cells), slice(0, size), cells + 2)


def _near(start: np.float32, end: np.float32, size: int) -> slice:
    """detectron2 and mmdetection paste no further on a CPU."""
    first = min(max(math.floor(start) - 1, 0), size)
    return slice(first, max(min(math.ceil(end) + 1, size), first))


def _pixel_centres(start: np.float32, end: np.float32, size: int, cells: int) -> _Axis:
    pixels = _near(start, end, size)
    centres: Array = np.arange(pixels.start, pixels.stop, dtype=np.float32) + 0.5
    if end == start:  # mmdetection keeps such a box, and reads the middle of its mask
        shares: Array = np.where(centres == start, np.inf, 0.5).astype(np.float32)
    else:
        shares = (centres - start) / (end - start)
    at = (shares * cells + 0.5).clip(0, cells + 1)
    cell = np.minimum(np.floor(at), cells)
    taps = np.stack([cell, cell + 1]).astype(np.intp), np.stack([1 - (at - cell), at - cell])
    return _Axis(pixels, *taps)


class _Laid:
    """One mask, enlarged along x alone. Any pixel is then a mean of two of those values."""

    def __init__(self, mask: Array, down: _Axis, across: _Axis) -> None:
        self.down, self.across = down, across
        (left, right), (stay, move) = across.cells, across.weights
        self._wide = mask[:, left] * stay + mask[:, right] * move

    def rows(self, rows: Array | slice) -> Array:
        (top, bottom), (stay, move) = self.down.cells[:, rows], self.down.weights[:, rows, None]
        return np.asarray(self._wide[top] * stay + self._wide[bottom] * move)

    def at(self, rows: Array, columns: Array) -> Array:
        (top, bottom), (stay, move) = self.down.cells.take(rows, 1), self.down.weights.take(rows, 1)
        return np.asarray(self._wide[top, columns] * stay + self._wide[bottom, columns] * move)


def lay(settings: Settings, rows: Mapping[str, Array], size: Size) -> Iterator[_Laid]:
    """By the `boxes`, in the photo's pixels, or by an end-to-end graph's `mask_boxes`."""
    is_whole = settings.rules.pastes_whole_pixels
    for n, (mask, box) in enumerate(zip(rows["masks"], rows["boxes"], strict=True)):
        axes = []
        for side, length, cells in zip((1, 0), size, mask.shape, strict=True):
            start, end = box[side::2]
            if settings.end_to_end:
                first, stop = rows["mask_boxes"][n, side::2].tolist()
                visible = slice(0, length) if is_whole else _near(start, end, length)
                axes.append(_resized(first, stop, visible, cells))
            else:
                paste = _whole_pixels if is_whole else _pixel_centres
                axes.append(paste(start, end, length, cells))
        yield _Laid(mask if settings.end_to_end else np.pad(mask, 1), *axes)


def _threshold(settings: Settings) -> np.float32:
    """The least probability that is part of a mask. Where they are returned, that is above 0.5."""
    if settings.rules.gives_probabilities:
        return np.float32(np.nextafter(np.float32(0.5), np.float32(1)))
    return np.float32(settings.mask_threshold if settings.mask_threshold >= 0 else 128 / 255)


def dense_masks(settings: Settings, rows: Mapping[str, Array], size: Size) -> Array:
    """torchvision's probabilities [N,1,H,W], or the others' booleans or bytes [N,H,W]."""
    convert: Callable[[Array], Array]
    count = len(rows["masks"])
    if settings.rules.gives_probabilities:
        pasted, convert = np.zeros((count, 1, *size), np.float32), lambda values: values
    elif settings.mask_threshold < 0:
        pasted, convert = np.zeros((count, *size), np.uint8), lambda values: values * 255
    else:
        least = _threshold(settings)
        pasted, convert = np.zeros((count, *size), bool), lambda values: values >= least
    for target, laid in zip(pasted, lay(settings, rows, size), strict=True):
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


def run_length_masks(settings: Settings, rows: Mapping[str, Array], size: Size) -> list[rle.RLE]:
    """Each costs about its box's width, and no pixel is made."""
    encoded = []
    for laid in lay(settings, rows, size):
        places = np.zeros(0, np.int64)
        if laid.down.cells.size and laid.across.cells.size:
            columns, lines = _changes(laid, _threshold(settings))
            places = (columns + laid.across.pixels.start) * size[0] + lines + laid.down.pixels.start
            # A run may go on from the foot of a column to the head of the next.
            joins = np.flatnonzero(places[1:] == places[:-1])
            places = np.delete(places, np.concatenate([joins, joins + 1]))
        encoded.append(rle.encode(places, *size))
    return encoded
