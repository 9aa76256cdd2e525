"""From photos to a plain graph's inputs, as `roideploy._detector.inputs` makes them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from roideploy._detector.inputs import preparing_attributes
from roideploy._detector.resize import as_they_are, weighs_by_alpha
from roideploy._detector.settings import Settings
from roideploy_export._graph.tensor import FLOAT, Length, Tensor, concat, where
from roideploy_export._passes.end_to_end import sizes


@dataclass(frozen=True)
class Prepared:
    inputs: dict[str, Tensor]  # of the plain graph
    limits: Tensor  # the photo's width and height
    ratio: Tensor  # those over the resized image's


def _shape_only(dtype: ir.DataType, *lengths: Length) -> Tensor:
    """A tensor [0,*lengths], which has no elements."""
    builder = next(length for length in lengths if isinstance(length, Tensor)).builder
    zero = ir.tensor(np.zeros(1, dtype.numpy()))
    return builder.add("ConstantOfShape", [builder.integers([0, *lengths])], dtype, value=zero)


def _on_the_device(size: Tensor) -> Tensor:
    """The same two numbers.

    ONNX Runtime computes shapes on the host, and would copy these with a node that no CUDA graph
    takes. A Range reads its limits on the host and writes on the device.
    """
    sides = [size.gather(axis) for axis in (0, 1)]
    return concat([side.apply("Range", side + 1, 1).reshape(1) for side in sides])


def _resized_with_alpha(image: Tensor, channels: int, old: Tensor, new: Tensor) -> Tensor:
    """Pillow multiplies the colours by alpha and divides them again, unless the size stays."""
    change = (_on_the_device(old) - _on_the_device(new)).cast(FLOAT)
    stays = (change * change).sum(0) < 1

    def apart(pixels: Tensor) -> tuple[Tensor, Tensor]:
        colours = pixels.slice(0, channels - 1, axis=3).cast(ir.DataType.INT32)
        return colours, pixels.slice(channels - 1, channels, axis=3)

    colours, alpha = apart(image)
    weighted = (colours * where(stays, 255, alpha).cast_like(colours) + 127) // 255
    inputs = [
        concat([weighted.cast(FLOAT), alpha], axis=3),
        _shape_only(FLOAT, channels, new),
        _shape_only(ir.DataType.INT32, new),
    ]
    planes = image.builder.add_ours(
        "PrepareImages", inputs, FLOAT, **as_they_are(channels, "pillow")
    )
    weighted, alpha = apart(planes.transpose(0, 2, 3, 1))
    colours = weighted * 255 // where(stays | (alpha < 1), 255, alpha).cast_like(weighted)
    return concat([colours.cast(FLOAT).clip(0, 255), alpha], axis=3)


def prepare(settings: Settings, photos: Tensor, dtype: ir.DataType = FLOAT) -> Prepared:
    """`photos` are [B,H,W,C], and `dtype` is that of the plain graph's images."""
    image = photos.cast(FLOAT)  # TensorRT takes uint8 only as an input that is cast at once
    shape = image.shape()
    old = shape.slice(1, 3).at_least(1)  # an empty photo must fail, but not by a division by zero
    new = size = sizes.resized(settings, old)
    if weighs_by_alpha(settings.resize, settings.photo_channels):
        image = _resized_with_alpha(image, settings.photo_channels, old, new)
    shapes = [new]
    if border := settings.border:
        inner = new.at_least(new.gather([1, 0])) if border.is_square else new
        shapes.append(size := sizes.rounded_up(inner, border.size, border.divisor))
    padded = sizes.rounded_up(size, settings.padded_size, settings.size_divisible)
    inputs = [
        image,
        _shape_only(dtype, len(settings.mean), padded),
        *(_shape_only(ir.DataType.INT32, each) for each in shapes),
    ]
    images = photos.builder.add_ours(
        "PrepareImages", inputs, dtype, **preparing_attributes(settings)
    )

    old, *on_device = map(_on_the_device, (old, *shapes))
    limits = old.gather([1, 0]).cast(FLOAT)
    ratio = limits / on_device[0].gather([1, 0]).cast(FLOAT)
    pairs = {"image_sizes": on_device[-1]}
    if settings.takes_photo_ratios:
        pairs["photo_ratios"] = ratio
    for_each = {name: row.expand(shape.slice(0, 1), 2) for name, row in pairs.items()}
    return Prepared({"images": images, **for_each}, limits, ratio)
