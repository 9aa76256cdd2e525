"""Makes a graph's inputs from photos."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from roideploy._core.arrays import AnyArray, Array
from roideploy._core.cpu import Cpu
from roideploy._detector.given_boxes import box_feeds, example_boxes
from roideploy._detector.resize import Place, write_image
from roideploy._detector.results import photo_ratio
from roideploy._detector.settings import PHOTO_INPUT, Settings


def normalisation(settings: Settings) -> tuple[np.float32, Array, Array]:
    """A pixel is divided by the first, the second is taken off, and it is divided by the third.

    Each framework normalises in its own range, and that decides the last bit.
    """
    scale = 1 if settings.rules.normalises_shares else settings.white
    mean, std = ((scale * np.array(v)).astype(np.float32) for v in (settings.mean, settings.std))
    return np.float32(settings.white / scale), mean, std


def preparing_attributes(settings: Settings) -> dict[str, Any]:
    """Those of PrepareImages."""
    white, mean, std = normalisation(settings)
    return {
        "mean": mean.tolist(),
        "std": std.tolist(),
        "white": float(white),
        "resize": "pytorch" if settings.resize == "none" else settings.resize,
        "bgr": settings.channel_order == "BGR",
        "border": list(settings.border.pixel) if settings.border else [],
        "pad_value": float(settings.pad_value),
    }


def prepare_at(
    place: Place, settings: Settings, images: Sequence[AnyArray], dtype: DTypeLike
) -> dict[str, Any]:
    """A plain graph's inputs: the images resized, normalised and padded as their framework does."""
    originals = [(image.shape[0], image.shape[1]) for image in images]
    resized = [settings.resized(*size) for size in originals]
    sizes = [settings.bordered(size) for size in resized]
    padded = settings.padded([max(sides) for sides in zip(*resized, strict=True)])
    batch = place.empty((len(images), len(settings.mean), *padded), dtype)
    attributes = preparing_attributes(settings)
    for n, image in enumerate(images):
        write_image(place, attributes, image, batch[n : n + 1], resized[n], sizes[n])
    feeds = {"images": batch, "image_sizes": place.put(np.array(sizes, np.int32))}
    if settings.takes_photo_ratios:
        feeds["photo_ratios"] = place.put(np.stack([photo_ratio(settings, s) for s in originals]))
    return feeds


def prepare(
    settings: Settings,
    images: Sequence[Array],
    dtype: DTypeLike,
    boxes: Sequence[Array] | None = None,
) -> dict[str, Array]:
    """Any graph's, on the host. An end-to-end one takes images of one size as they are.

    A graph that takes boxes gets made-up ones if there are none.
    """
    if settings.end_to_end:
        feeds = {PHOTO_INPUT: np.array(images, settings.photo_dtype, order="C")}
    else:
        feeds = prepare_at(Cpu(), settings, images, dtype)
    if settings.takes_boxes:
        sizes = [(image.shape[0], image.shape[1]) for image in images]
        feeds |= box_feeds(settings, boxes or [example_boxes(settings, s) for s in sizes], sizes)
    return feeds
