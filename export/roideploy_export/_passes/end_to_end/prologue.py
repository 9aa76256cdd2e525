"""From photos to a plain graph's inputs, as `roideploy._detector.inputs` makes them."""

from dataclasses import dataclass

import numpy as np

from roideploy._detector.inputs import normalisation
from roideploy._detector.settings import Settings
from roideploy_export._graph.tensor import FLOAT, Tensor, arange, where
from roideploy_export._passes.end_to_end import sizes
from roideploy_export._passes.end_to_end.resize import resize


@dataclass(frozen=True)
class Prepared:
    inputs: dict[str, Tensor]  # of the plain graph
    limits: Tensor  # the photo's width and height
    ratio: Tensor  # those over the resized image's


def _pad(planes: Tensor, old: Tensor, new: Tensor, value: float) -> Tensor:
    return planes.apply("Pad", planes.builder.integers([*[0] * 6, new - old]), value)


def _normalised(settings: Settings, planes: Tensor) -> Tensor:
    unit, mean, std = normalisation(settings)
    planes = (planes if unit == 1 else planes / unit) - mean[:, None, None]
    return planes if (std == 1).all() else planes / std[:, None, None]


def prepare(settings: Settings, photos: Tensor) -> Prepared:
    """`photos` are [B,H,W,C]."""
    # TensorRT takes uint8 only as an input that is cast at once.
    image = photos.cast(FLOAT)
    shape = image.shape()
    old = shape.slice(1, 3).at_least(1)  # an empty photo must fail, but not by a division by zero
    new = size = sizes.resized(settings, old)
    least_side = min(settings.fixed_size or (settings.min_size, settings.max_size))
    planes = resize(settings.resize, image, old, new, least_side)
    if settings.channel_order == "BGR":
        planes = planes.gather(settings.channel_indices, 1)
    if border := settings.border:
        size = sizes.rounded_up(new, border.size, border.divisor)
        rows, columns = (arange(size.gather([n])) < new.gather([n]) for n in (0, 1))
        pixel = np.array(border.pixel)[:, None, None]
        planes = where(rows.unsqueeze(1) & columns, _pad(planes, new, size, 0), pixel)
    padded = sizes.rounded_up(size, settings.padded_size, settings.size_divisible)
    images = _pad(_normalised(settings, planes), size, padded, settings.pad_value)

    limits = old.gather([1, 0]).cast(FLOAT)
    ratio = limits / new.gather([1, 0]).cast(FLOAT)
    pairs = {"image_sizes": size} | ({"photo_ratios": ratio} if settings.takes_photo_ratios else {})
    for_each = {name: row.expand(shape.slice(0, 1), 2) for name, row in pairs.items()}
    return Prepared({"images": images, **for_each}, limits, ratio)
