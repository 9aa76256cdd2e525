"""The photos on which a detector is checked."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL.Image import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves

from roideploy._detector.inputs import prepare
from roideploy._detector.resize import Array, resize_image
from roideploy._detector.settings import Settings
from roideploy._photos import as_pixels
from roideploy_export._io.photos import photos_at, synthetic_photo

_STRIP = 12  # pixels across, once it is resized
_MADE_UP_CASES = 4
_MAX_ASPECT = 3  # a greatest side beyond that many least ones stands for no limit


@dataclass(frozen=True)
class Case:
    name: str
    photos: Sequence[Array]
    # What is checked in its place if the framework's own model does not take it.
    fallback: "Case | None" = None


def _to_bytes(images: Array, white: float) -> Array:
    if images.min() < -0.01 * white or images.max() > 1.01 * white:
        warnings.warn(
            f"the example runs from {images.min():.3g} to {images.max():.3g}, and is clipped: "
            f"roideploy.Detector gives this model photos from 0 to {white:g}",
            stacklevel=1,
        )
    return np.asarray(((images / white).clip(0, 1) * 255).round(), np.uint8)


def _as_photos(leaf: Any, channels: int, white: float) -> list[Array]:
    if isinstance(leaf, str | os.PathLike):
        return [as_pixels(file, channels) for file in photos_at(leaf)]
    if isinstance(leaf, Image):
        return [as_pixels(leaf, channels)]
    array = leaf.numpy(force=True) if isinstance(leaf, Tensor) else np.asarray(leaf)
    if array.ndim == 2:
        array = array[None] if array.dtype.kind == "f" else array[..., None]
    if array.ndim in (3, 4) and array.size:
        batch = array.reshape(-1, *array.shape[-3:])
        if batch.dtype == np.uint8 and batch.shape[3] == channels:
            return list(batch)
        if batch.dtype == np.uint8 and (batch.shape[3], channels) == (3, 1):
            return [as_pixels(photo, channels) for photo in batch]
        if batch.dtype.kind == "f" and batch.shape[1] == channels and np.isfinite(batch).all():
            return list(_to_bytes(batch, white).transpose(0, 2, 3, 1))
    raise ValueError(
        f"the example is {array.dtype} of shape {list(array.shape)}, but must be "
        f"uint8 [H,W,{channels}], or [{channels},H,W] with numbers from 0 to {white:g}"
    )


def example_photos(args: Any, channels: int, white: float) -> list[Array]:
    """From [C,H,W] tensors as the stock model takes them, uint8 arrays, pictures or their paths."""
    kinds = (Tensor, np.ndarray, Image, str, os.PathLike)
    leaves = [leaf for leaf in tree_leaves(args) if isinstance(leaf, kinds)]
    return [photo for leaf in leaves for photo in _as_photos(leaf, channels, white)]


def _reshaped(photo: Array, height: float, width: float) -> Array:
    """Its middle in that shape, at that size."""
    height, width = max(int(height), 1), max(int(width), 1)
    scale = min(photo.shape[0] / height, photo.shape[1] / width)
    rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
    top, left = (photo.shape[0] - rows) // 2, (photo.shape[1] - columns) // 2
    pixels = resize_image(photo[top : top + rows, left : left + columns], height, width)
    return np.ascontiguousarray(pixels.round().astype(np.uint8).transpose(1, 2, 0))


def cases(settings: Settings, examples: Sequence[Array]) -> Iterator[Case]:
    """The examples, and the extremes of what the resizing can be given and can give."""
    short = min(settings.fixed_size or (settings.min_size, settings.max_size))
    long = max(settings.fixed_size or (min(settings.max_size, _MAX_ASPECT * short),))
    synthetic = synthetic_photo(640, 640, settings.photo_channels)
    source = max(examples, key=lambda photo: min(photo.shape[:2]), default=synthetic)
    # It comes first, since a framework may learn its scales from the first photo that it sees.
    yield Case("a large, wide picture", [_reshaped(source, 1.3 * short, 1.3 * long)])
    for n, photo in enumerate(examples):
        yield Case(f"example {n + 1}" if len(examples) > 1 else "the example", [photo])
    tall, small = _reshaped(source, long, short), _reshaped(synthetic, short / 2, short / 2)
    alone = Case("the tall picture alone", [tall])
    yield Case("a batch of a tall picture and a small one", [tall, small], alone)
    thicker = Case("a thicker wide strip", [_reshaped(source, short / 2, long)])
    yield Case("a wide strip", [_reshaped(source, _STRIP, long)], thicker)
    thicker = Case("a thicker tall strip", [_reshaped(source, long, short / 2)])
    yield Case("a tall strip", [_reshaped(source, long, _STRIP)], thicker)


def count_cases(examples: Sequence[Array]) -> int:
    return len(examples) + _MADE_UP_CASES


def case_inputs(settings: Settings, examples: Sequence[Array]) -> Iterator[dict[str, Array]]:
    """The plain graph's inputs for each photo of the cases."""
    for case in cases(settings, examples):
        for photo in case.photos:
            yield prepare(settings, [photo], np.dtype(np.float32))
