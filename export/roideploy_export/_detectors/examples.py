"""The photos that a user gives to a detector's check, as paths, pictures, arrays or tensors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from PIL.Image import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves

from roideploy._detector.resize import Array
from roideploy._photos import as_pixels
from roideploy_export._io.photos import photos_at

_MAX_UNIT_STATISTIC = 16
_SLACK = 0.01  # of the range, by which a resize with a cubic kernel may overshoot it


@dataclass(frozen=True)
class InputScaling:
    """The framework's model takes (x - mean) / std, where x runs from 0 to 1."""

    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        if not np.isfinite([*self.mean, *self.std]).all() or min(self.std) <= 0:
            raise ValueError("the input's mean and std must be finite, and the std above 0")
        if max(*self.mean, *self.std) > _MAX_UNIT_STATISTIC:
            raise ValueError(
                "the input's mean and std are of pixels from 0 to 1: divide those of bytes by 255. "
                "For a model that takes pixels from 0 to 255, the std is 1/255"
            )

    def apply(self, photo: Array) -> Array:
        """From uint8 to float32, both [H,W,C]."""
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        return (photo.astype(np.float32) / 255 - mean) / std

    def undo(self, images: Array) -> Array:
        """From floats to uint8, both [...,C]."""
        pixels = images * np.array(self.std) + self.mean
        if pixels.min() < -_SLACK or pixels.max() > 1 + _SLACK:
            black, white = ((x - np.array(self.mean)) / self.std for x in (0, 1))
            raise ValueError(
                f"the example runs from {images.min():.3g} to {images.max():.3g}, but the file "
                f"would give this model photos from {black.min():.3g} to {white.max():.3g}. If "
                "your code normalises them outside the model, say how with --input-mean and "
                "--input-std, or input_mean= and input_std="
            )
        return np.asarray((pixels.clip(0, 1) * 255).round(), np.uint8)


BYTES = InputScaling(std=(1 / 255,))


def _as_photos(leaf: Any, channels: int, scaling: InputScaling) -> Sequence[Any]:
    if isinstance(leaf, str | os.PathLike):
        return photos_at(leaf)
    if isinstance(leaf, Image):
        return [leaf]
    array = leaf.numpy(force=True) if isinstance(leaf, Tensor) else np.asarray(leaf)
    if array.ndim == 2:
        array = array[None] if array.dtype.kind == "f" else array[..., None]
    if array.ndim in (3, 4) and array.size:
        batch = array.reshape(-1, *array.shape[-3:])
        if batch.dtype == np.uint8 and (batch.shape[3], channels) in ((channels, channels), (3, 1)):
            return list(batch)
        if batch.dtype.kind == "f" and batch.shape[1] == channels and np.isfinite(batch).all():
            return list(scaling.undo(batch.transpose(0, 2, 3, 1)))
    raise ValueError(
        f"the example is {array.dtype} of shape {list(array.shape)}, but must be "
        f"uint8 [H,W,{channels}], or [{channels},H,W] with the numbers that the model takes"
    )


class ExamplePhotos(Sequence[Array]):
    """Each is uint8 [H,W,C]. A file is read anew whenever it is needed."""

    def __init__(self, args: Any, channels: int, scaling: InputScaling) -> None:
        kinds = (Tensor, np.ndarray, Image, str, os.PathLike)
        leaves = [leaf for leaf in tree_leaves(args) if isinstance(leaf, kinds)]
        self._photos = [photo for leaf in leaves for photo in _as_photos(leaf, channels, scaling)]
        self._channels = channels
        for photo in self._photos:  # so that a damaged one stops the export before its long part
            as_pixels(photo, channels)

    def __len__(self) -> int:
        return len(self._photos)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> list[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | list[Array]:
        if isinstance(index, slice):
            return [as_pixels(photo, self._channels) for photo in self._photos[index]]
        return as_pixels(self._photos[index], self._channels)
