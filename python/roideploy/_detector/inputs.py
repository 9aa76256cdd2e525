"""Makes a graph's inputs from photos."""

from collections.abc import Sequence

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.resize import RESIZES
from roideploy._detector.results import photo_ratio
from roideploy._detector.settings import PHOTO_INPUT, Settings


def normalisation(settings: Settings) -> tuple[np.float32, Array, Array]:
    """A pixel is divided by the first, the second is taken off, and it is divided by the third.

    Each framework normalises in its own range, and that decides the last bit.
    """
    scale = 1 if settings.rules.normalises_shares else settings.white
    mean, std = ((scale * np.array(v)).astype(np.float32) for v in (settings.mean, settings.std))
    return np.float32(settings.white / scale), mean, std


def _normalise(settings: Settings, planes: Sequence[Array], target: Array) -> None:
    """A plane at a time, which stays in the cache from one step to the next."""
    unit, means, stds = normalisation(settings)
    values = np.empty(planes[0].shape, np.float32)
    planes = [*planes] * (len(means) // len(planes))  # one grey plane serves every channel
    for plane, mean, std, result in zip(planes, means, stds, target, strict=True):
        if unit != 1:
            plane = np.divide(plane, unit, out=values, dtype=np.float32)
        np.subtract(plane, mean, out=values, dtype=np.float32)
        result[...] = values if std == 1 else np.divide(values, std, out=values)


def prepare(
    settings: Settings, images: Sequence[Array], dtype: np.dtype[np.generic]
) -> dict[str, Array]:
    """The graph's inputs: the images resized, normalised and padded as their framework does it.

    An end-to-end graph does that itself, and takes images of one size as they are.
    """
    if settings.end_to_end:
        return {PHOTO_INPUT: np.stack(images).astype(settings.photo_dtype, copy=False)}
    resized = [settings.resized(*image.shape[:2]) for image in images]
    sizes = np.array([settings.bordered(size) for size in resized], np.int32)
    shape = (len(images), len(settings.mean), *settings.padded(np.max(resized, 0).tolist()))
    batch = np.empty(shape, dtype)
    for target, image, (height, width), size in zip(batch, images, resized, sizes, strict=True):
        target[:, height:] = target[:, :, width:] = settings.pad_value
        if settings.border:
            pixel = list(np.array(settings.border.pixel)[:, None, None])
            _normalise(settings, pixel, target[:, height : size[0], : size[1]])
            _normalise(settings, pixel, target[:, :height, width : size[1]])
        planes = RESIZES[settings.resize](image, height, width)
        ordered = [planes[index] for index in settings.channel_indices]
        _normalise(settings, ordered, target[:, :height, :width])
    feeds = {"images": batch, "image_sizes": sizes}
    if settings.takes_photo_ratios:
        feeds["photo_ratios"] = np.stack([photo_ratio(settings, i.shape[:2]) for i in images])
    return feeds
