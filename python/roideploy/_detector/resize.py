"""Each framework's bilinear resize, to the pixel, without the framework."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from roideploy._core.arrays import Array

Taps = tuple[Array, Array]  # the source indices and their weights, each [taps, new length]

_BAND_VALUES = 200_000
_OPENCV_ONE = 1 << 11  # its weights are in fixed point


def _positions(old: int, new: int) -> tuple[Array, Array]:
    """As in PyTorch's `interpolate`, with `align_corners=False`."""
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


def _bands(image: Array, across: Taps, rows: Array) -> Iterator[tuple[slice, Array, Array]]:
    """For each band of new rows, the old rows above and below each, at their new width.

    They are [rows,C,width], and few enough to stay in the cache until they are blended.
    """
    (cells, (stay, move)), channels = across, image.shape[2]
    left, right = cells[:, None] * channels + np.arange(channels)[:, None]
    step = max(_BAND_VALUES // left.size, 1)
    for start in range(0, rows.shape[1], step):
        band = slice(start, start + step)
        needed, places = np.unique(rows[:, band], return_inverse=True)
        lines = image[needed].reshape(len(needed), -1)
        wide = lines.take(left, 1, mode="clip") * stay
        wide += lines.take(right, 1, mode="clip") * move
        top, bottom = places.reshape(2, -1)
        yield band, wide[top], wide[bottom]


def resize_image(image: Array, height: int, width: int) -> Array:
    """From [H,W,C] of any type to floats [C,height,width], as PyTorch does it."""
    kind = np.result_type(image, np.float32)
    if image.shape[:2] == (height, width):
        return image.transpose(2, 0, 1).astype(kind, order="C")
    rows, (stay, move) = linear(image.shape[0], height)
    resized = np.empty((image.shape[2], height, width), kind)
    for band, above, below in _bands(image, linear(image.shape[1], width), rows):
        above *= stay[band, None, None]
        below *= move[band, None, None]
        np.add(above, below, out=resized[:, band].swapaxes(0, 1))
    return resized


def _resize_as_pillow(image: Array, height: int, width: int) -> Array:
    """It antialiases when it shrinks."""
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    return pixels.reshape(height, width, -1).transpose(2, 0, 1)


def _opencv_taps(old: int, new: int, one_tap_at_edges: bool) -> Taps:
    at = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    if one_tap_at_edges:
        at = at.clip(0, old - 1)
    cell, fraction = np.floor(at).astype(np.intp), at - np.floor(at)
    weights = np.rint(np.stack([1 - fraction, fraction]) * _OPENCV_ONE).astype(np.int32)
    return np.clip([cell, cell + 1], 0, old - 1), weights


def _resize_as_opencv(image: Array, height: int, width: int) -> Array:
    """INTER_LINEAR on uint8, which drops low bits so that each product fits 16 of them."""
    rows, (stay, move) = _opencv_taps(image.shape[0], height, one_tap_at_edges=False)
    across = _opencv_taps(image.shape[1], width, one_tap_at_edges=True)
    resized = np.empty((image.shape[2], height, width), np.uint8)
    for band, above, below in _bands(image, across, rows):
        for part, weights in ((above, stay), (below, move)):
            part >>= 4
            part *= weights[band, None, None]
            part >>= 16
        above += below
        above += 2
        resized[:, band] = (above >> 2).swapaxes(0, 1)
    return resized


# From [H,W,C], a height and a width to [C,height,width], by `Settings.resize`.
RESIZES = {
    "pytorch": resize_image,
    "rounded": lambda *arguments: np.rint(resize_image(*arguments)),  # as OpenCV's of 16 bits
    "pillow": _resize_as_pillow,
    "opencv": _resize_as_opencv,
    "none": lambda image, _height, _width: image.transpose(2, 0, 1),
}
