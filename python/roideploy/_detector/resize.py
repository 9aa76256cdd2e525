"""PyTorch's `interpolate` with `align_corners=False` and no antialiasing, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Taps = tuple[Array, Array]  # the source indices and their weights, each [taps, new length]


def _positions(old: int, new: int) -> tuple[Array, Array]:
    at = np.float32(old) / np.float32(new) * (np.arange(new, dtype=np.float32) + 0.5) - 0.5
    return np.floor(at).astype(np.intp), at - np.floor(at)


def linear(old: int, new: int) -> Taps:
    cell, fraction = _positions(old, new)
    return np.clip([cell, cell + 1], 0, old - 1), np.stack([1 - fraction, fraction])


def cubic(old: int, new: int) -> Taps:
    """Keys' kernel, with a = −0.75."""
    cell, fraction = _positions(old, new)
    steps = np.arange(-1, 3)[:, None]
    d = np.abs(fraction - steps).astype(np.float32)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.clip(cell + steps, 0, old - 1), weights


def as_matrix(taps: Taps, old: int) -> Array:
    """[new, old], which is the quicker way to enlarge a small map."""
    indices, weights = taps
    matrix = np.zeros((indices.shape[1], old), np.float32)
    np.add.at(matrix, (np.arange(len(matrix)), indices), weights)
    return matrix


def resize_image(image: Array, height: int, width: int) -> Array:
    """From [H,W,C] of any type to float32 [C,height,width], bilinearly."""
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    (left, right), (stay, move) = linear(image.shape[1], width)
    wide = planes.take(left, 2) * stay + planes.take(right, 2) * move
    (top, bottom), (stay, move) = linear(image.shape[0], height)
    resized: Array = wide.take(top, 1) * stay[:, None] + wide.take(bottom, 1) * move[:, None]
    return resized
