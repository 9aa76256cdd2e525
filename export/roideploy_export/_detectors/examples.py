"""The photos that a user gives to a detector's check, as paths, pictures, arrays or tensors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL.Image import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves

from roideploy._core.arrays import Array
from roideploy._photos import as_pixels
from roideploy._photos.loading import WHITES, Loading
from roideploy_export._io.photos import photos_at

MAX_UNIT_STATISTIC = 16  # a greater mean or std is not that of pixels from 0 to 1
_SLACK = 0.01  # of the range, by which a resize with a cubic kernel may overshoot it


@dataclass(frozen=True)
class InputScaling:
    """The framework's model takes (x - mean) / std, where x is a sample divided by white."""

    samples: str = "uint8"
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        if not np.isfinite([*self.mean, *self.std]).all() or min(self.std) <= 0:
            raise ValueError("the input's mean and std must be finite, and the std above 0")
        if self.samples != "float32" and max(*self.mean, *self.std) > MAX_UNIT_STATISTIC:
            raise ValueError(
                "the input's mean and std are of pixels from 0 to 1: divide those of bytes by 255. "
                "For a model that takes pixels from 0 to 255, the std is 1/255"
            )

    @staticmethod
    def unscaled(samples: str) -> "InputScaling":
        """For a model that takes the samples as they are."""
        return InputScaling(samples, std=(1 / WHITES[samples],))

    def apply(self, photo: Array) -> Array:
        """From samples to float32, both [H,W,C]."""
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        return (photo.astype(np.float32) / WHITES[self.samples] - mean) / std

    def undo(self, images: Array) -> Array:
        """From floats to samples, both [...,C]."""
        pixels = images * np.array(self.std) + self.mean
        if self.samples == "float32":
            return np.asarray(pixels, np.float32)
        if pixels.min() < -_SLACK or pixels.max() > 1 + _SLACK:
            black, white = ((x - np.array(self.mean)) / self.std for x in (0, 1))
            raise ValueError(
                f"the example runs from {images.min():.3g} to {images.max():.3g}, but the file "
                f"would give this model photos from {black.min():.3g} to {white.max():.3g}. If "
                "your code normalises them outside the model, say how with --input-mean and "
                "--input-std, or input_mean= and input_std=. For deeper photos, give --samples"
            )
        return np.asarray((pixels.clip(0, 1) * WHITES[self.samples]).round(), self.samples)


def _as_photos(leaf: Any, loading: Loading, scaling: InputScaling) -> Sequence[Any]:
    if isinstance(leaf, str | os.PathLike):
        return photos_at(leaf)
    if isinstance(leaf, Image):
        return [leaf]
    array = leaf.numpy(force=True) if isinstance(leaf, Tensor) else np.asarray(leaf)
    if array.ndim == 2:
        array = array[None] if array.dtype.kind == "f" else array[..., None]
    channels = loading.channels
    if array.ndim in (3, 4) and array.size:
        batch = array.reshape(-1, *array.shape[-3:])
        is_float = batch.dtype.kind == "f"
        if is_float and batch.shape[1] == channels and np.isfinite(batch).all():
            return list(scaling.undo(batch.transpose(0, 2, 3, 1)))
        if not is_float or loading.samples == "float32":
            return list(batch)
    raise ValueError(
        f"the example is {array.dtype} of shape {list(array.shape)}, but must be {loading.samples} "
        f"[H,W,{channels}], or [{channels},H,W] with the numbers that the model takes"
    )


class ExamplePhotos(Sequence[Array]):
    """Each is [H,W,C]. A file is read anew whenever it is needed."""

    def __init__(self, args: Any, loading: Loading, scaling: InputScaling) -> None:
        kinds = (Tensor, np.ndarray, Image, str, os.PathLike)
        leaves = [leaf for leaf in tree_leaves(args) if isinstance(leaf, kinds)]
        self._photos = [photo for leaf in leaves for photo in _as_photos(leaf, loading, scaling)]
        self._loading = loading.with_any_turn
        self.files = [photo for photo in self._photos if isinstance(photo, Path)]
        for photo in self._photos:  # so that a damaged one stops the export before its long part
            as_pixels(photo, self._loading)

    def __len__(self) -> int:
        return len(self._photos)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> list[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | list[Array]:
        if isinstance(index, slice):
            return [as_pixels(photo, self._loading) for photo in self._photos[index]]
        return as_pixels(self._photos[index], self._loading)
