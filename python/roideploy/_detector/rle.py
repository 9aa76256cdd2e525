"""COCO's run-length encoding: the runs down each column in turn, from a run of zeros on."""

from typing import Any

import numpy as np

from roideploy._core.arrays import Array

RLE = dict[str, Any]  # its "size" and its "counts"

# A number is signed, with five bits to a letter from the lowest up. A sixth says that more follow.
_BITS, _MORE, _FIRST_LETTER = 5, 32, ord("0")


def encode(changes: Array, height: int, width: int) -> RLE:
    """From the rising places at which the mask changes, where a place is x * height + y."""
    runs = np.diff(changes[changes < height * width], prepend=0, append=height * width)
    runs[3:] = runs[3:] - runs[1:-2]
    lengths = np.frexp(np.where(runs < 0, ~runs, runs))[1] // _BITS + 1
    steps = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    digits = (runs.repeat(lengths) >> (_BITS * steps)) & (_MORE - 1)
    letters = _FIRST_LETTER + digits + _MORE * (steps + 1 < lengths.repeat(lengths))
    return {"size": [height, width], "counts": letters.astype(np.uint8).tobytes().decode()}


def run_lengths(mask: RLE) -> Array:
    letters = np.frombuffer(mask["counts"].encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    ends = np.flatnonzero(letters < _MORE) + 1
    lengths = np.diff(ends, prepend=0)
    steps = np.arange(len(letters)) - (ends - lengths).repeat(lengths)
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


def cropped(mask: RLE) -> tuple[int, int, Array]:
    """The left and top of the least rectangle that holds it, and that rectangle's booleans."""
    height, runs = mask["size"][0], run_lengths(mask)
    left, runs[0] = divmod(int(runs[0]), height)
    runs = runs[: len(runs) // 2 * 2]  # without the zeros at the end
    flat = (np.arange(len(runs)) % 2 == 1).repeat(runs)
    columns = np.pad(flat, (0, -len(flat) % height)).reshape(-1, height).T
    rows = np.flatnonzero(columns.any(1)).tolist()
    return (left, rows[0], columns[rows[0] : rows[-1] + 1]) if rows else (0, 0, columns[:0, :0])
