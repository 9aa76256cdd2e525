"""COCO's run-length encoding: the runs down each column in turn, from a run of zeros on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roideploy._core.arrays import Array

RLE = dict[str, Any]  # its "size" and its "counts"

# A number is signed, with five bits to a letter from the lowest up. A sixth says that more follow.
_BITS, _MORE, _FIRST_LETTER = 5, 32, ord("0")


def ranges(starts: Array, stops: Array) -> Array:
    """All the numbers from each start up to its stop, one range after the other."""
    lengths = stops - starts
    return np.asarray(np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths))


def encode(changes: Array, height: int, width: int) -> RLE:
    """From the rising places at which the mask changes, where a place is x * height + y."""
    runs = np.diff(changes[changes < height * width], prepend=0, append=height * width)
    runs[3:] = runs[3:] - runs[1:-2]
    lengths = np.frexp(np.where(runs < 0, ~runs, runs))[1] // _BITS + 1
    steps = ranges(np.zeros_like(lengths), lengths)
    digits = (runs.repeat(lengths) >> (_BITS * steps)) & (_MORE - 1)
    letters = _FIRST_LETTER + digits + _MORE * (steps + 1 < lengths.repeat(lengths))
    return {"size": [height, width], "counts": letters.astype(np.uint8).tobytes().decode()}


def run_lengths(mask: RLE) -> Array:
    letters = np.frombuffer(mask["counts"].encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    ends = np.flatnonzero(letters < _MORE) + 1
    lengths = np.diff(ends, prepend=0)
    steps = ranges(np.zeros_like(lengths), lengths)
    runs = np.add.reduceat((letters & (_MORE - 1)) << (_BITS * steps), ends - lengths)
    runs -= (letters[ends - 1] >> (_BITS - 1)) << (_BITS * lengths)  # the sign
    for first in (1, 2):
        runs[first::2] = runs[first::2].cumsum()
    return np.asarray(runs)


def area(mask: RLE) -> int:
    return int(run_lengths(mask)[1::2].sum())


def from_pixels(mask: Array) -> RLE:
    """From [H,W] or [1,H,W]: booleans, or probabilities up to 1 or as bytes."""
    inside = mask.reshape(mask.shape[-2:]) > (127 if mask.dtype == np.uint8 else 0.5)
    return encode(np.flatnonzero(np.diff(inside.ravel("F"), prepend=False)), *inside.shape)


def _spans(mask: RLE) -> Array:
    """[K,2]: the place at which each run of the mask starts, and that at which it stops."""
    changes = run_lengths(mask).cumsum()
    spans = changes[: len(changes) // 2 * 2].reshape(-1, 2)
    return np.asarray(spans[spans[:, 0] < spans[:, 1]])


def union(masks: Sequence[RLE]) -> RLE:
    starts, stops = np.sort(np.concatenate([_spans(mask) for mask in masks]), 0).T
    is_gap = starts[1:] > stops[:-1]
    changes = [starts[:1], starts[1:][is_gap], stops[:-1][is_gap], stops[-1:]]
    return encode(np.sort(np.concatenate(changes)), *masks[0]["size"])


def in_window(mask: RLE, top: int, left: int, size: tuple[int, int]) -> RLE:
    """What a window of that height and width shows of it."""
    x, y, inside = cropped(mask)
    inside = inside[max(top - y, 0) :, max(left - x, 0) :]
    y, x = max(y - top, 0), max(x - left, 0)
    inside = inside[: max(size[0] - y, 0), : max(size[1] - x, 0)]
    columns, rows = np.nonzero(np.diff(inside.T, prepend=False, append=False))
    return encode((columns + x) * size[0] + rows + y, *size)


def cropped(mask: RLE, step: int = 1) -> tuple[int, int, Array]:
    """The left and top of the least rectangle that holds it, and that rectangle's booleans.

    With a `step`, they are those of every so many rows and columns.
    """
    height, (starts, stops) = mask["size"][0], _spans(mask).T
    # A run may go on through several columns.
    first, last = starts // height, (stops - 1) // height
    x, of_run = ranges(first, last + 1), np.arange(len(first)).repeat(last - first + 1)
    tops, bottoms = (
        -(-(edges[of_run] - x * height).clip(0, height) // step) for edges in (starts, stops)
    )
    kept = (x % step == 0) & (tops < bottoms)
    if not kept.any():
        return 0, 0, np.zeros((0, 0), bool)
    x, tops, bottoms = x[kept] // step, tops[kept], bottoms[kept]
    left, top, rows = int(x[0]), int(tops.min()), int(bottoms.max() - tops.min())
    places = np.stack([tops, bottoms], 1) - top + rows * (x - left)[:, None]
    runs = np.diff(places.ravel(), prepend=0, append=rows * (x[-1] + 1 - left))
    return left, top, (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(-1, rows).T
