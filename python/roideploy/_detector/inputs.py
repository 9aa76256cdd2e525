"""Makes a graph's inputs from photos."""

from collections.abc import Sequence

import numpy as np

from roideploy._detector.resize import RESIZES, Array
from roideploy._detector.results import photo_ratio
from roideploy._detector.settings import Settings


def prepare(
    settings: Settings, images: Sequence[Array], dtype: np.dtype[np.generic]
) -> dict[str, Array]:
    """The graph's inputs: the images resized, normalised and padded as their framework does it."""
    resized = [settings.resized(*image.shape[:2]) for image in images]
    sizes = np.array([settings.bordered(size) for size in resized], np.int32)
    # Each framework normalises in its own range, and that decides the last bit.
    white = 1 if settings.framework == "torchvision" else 255
    mean, std = (
        (white * np.array(v)[:, None, None]).astype(np.float32)
        for v in (settings.mean, settings.std)
    )

    def normalised(planes: Array) -> Array:
        return np.asarray((planes.astype(np.float32, copy=False) / (255 // white) - mean) / std)

    shape = (len(images), len(mean), *settings.padded(np.max(resized, 0).tolist()))
    batch = np.full(shape, settings.pad_value, dtype)
    for target, image, (height, width), size in zip(batch, images, resized, sizes, strict=True):
        if settings.border:
            pixel = np.array(settings.border.pixel)[:, None, None]
            target[:, : size[0], : size[1]] = normalised(pixel)
        planes = RESIZES[settings.resize](image, height, width)
        is_reversed = settings.channel_order == "BGR"
        target[:, :height, :width] = normalised(planes[::-1] if is_reversed else planes)
    feeds = {"images": batch, "image_sizes": sizes}
    if settings.takes_photo_ratios:
        feeds["photo_ratios"] = np.stack([photo_ratio(settings, i.shape[:2]) for i in images])
    return feeds
