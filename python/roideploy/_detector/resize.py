"""Calls the operator PrepareImages, which resizes, normalises and pads a photo in one pass."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image

from roideploy._core import abi, native
from roideploy._core.arrays import AnyArray, Array, DeviceArray, shape_only, view
from roideploy._core.cpu import Cpu
from roideploy._core.cuda import Stream
from roideploy._detector.settings import Size

Place = Cpu | Stream

_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))


def pillow_goes_down_first(old: Size, new: Size) -> bool:
    """The installed release may do so for a tall photo, which moves some pixels by one level."""
    lost_rows, lost_columns = old[0] - new[0], old[1] - new[1]
    if _PILLOW >= (13, 0):
        return lost_rows > max(2 * lost_columns, 0)
    return _PILLOW >= (12, 2) and lost_rows > 0 and old[0] > 100 * old[1]


def weighs_by_alpha(resize: str, channels: int) -> bool:
    """Pillow takes the last of two or four channels for alpha, whatever it holds."""
    return resize == "pillow" and channels in (2, 4)


def as_they_are(channels: int, resize: str) -> dict[str, Any]:
    """The attributes with which it only resizes."""
    return {"mean": [0.0] * channels, "std": [1.0] * channels, "resize": resize}


@functools.lru_cache(maxsize=64)
def _operator(*attributes: tuple[str, Any]) -> native.Operator:
    return native.Operator("PrepareImages", dict(attributes))


def _run(
    place: Place, attributes: Mapping[str, Any], photos: abi.Tensor, target: AnyArray, *sizes: Size
) -> None:
    inputs = [photos, shape_only(target.shape[1:], target.dtype), *map(shape_only, sizes)]
    hashable = ((name, tuple(v) if isinstance(v, list) else v) for name, v in attributes.items())
    place.run(_operator(*hashable), inputs, view(target))


def write_image(
    place: Place,
    attributes: Mapping[str, Any],
    photo: Any,
    target: AnyArray,
    resized: Size,
    bordered: Size,
) -> None:
    """From [H,W,C], on the host or at that place, into [1,channels,height,width] there."""
    if weighs_by_alpha(attributes["resize"], photo.shape[2]):
        if isinstance(photo, DeviceArray) and isinstance(place, Stream):
            (photo,) = place.download([photo])
        bilinear = PIL.Image.Resampling.BILINEAR
        photo = np.asarray(PIL.Image.fromarray(photo).resize(resized[::-1], bilinear))
    height, width, channels = photo.shape
    if channels == 3 and photo.strides[2] < 0:  # as from OpenCV's BGR, which then needs no copy
        photo, attributes = photo[..., ::-1], {**attributes, "bgr": not attributes.get("bgr")}
    photo = place.put(photo[None])
    photos = view(photo)
    if attributes["resize"] == "pillow" and pillow_goes_down_first((height, width), resized):
        size = resized[0], width
        planes = place.empty((1, channels, *size), np.float32)
        _run(place, as_they_are(channels, "pillow"), photos, planes, size)
        photos = view(planes, (0, 2, 3, 1))
    _run(place, attributes, photos, target, resized, bordered)


def resize_image(image: Array, height: int, width: int, resize: str = "pytorch") -> Array:
    """From [H,W,C] of any type to float32 [C,height,width]."""
    samples = image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)
    planes, size = np.empty((1, image.shape[2], height, width), np.float32), (height, width)
    write_image(Cpu(), as_they_are(image.shape[2], resize), samples, planes, size, size)
    return np.asarray(planes[0])
