"""Boxes like a detector's, on which TensorRT times tactics. plugins/trt/sample_boxes.h says why."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roideploy._core import abi
from roideploy._core.native import Description, Role, Value

_ALIGNMENT = 256
_MIN_SIDE = 14  # a pyramid gives most boxes a side of 14 to 28 cells


def _sizes(description: Description, inputs: Sequence[abi.Tensor]) -> list[int]:
    return [
        -(-4 * math.prod(given.shape[: given.rank]) // _ALIGNMENT) * _ALIGNMENT
        if description.input_at(index).role in (Role.COORDINATES, Role.INDICES)
        else 0
        for index, given in enumerate(inputs)
    ]


def _side(box: Any, cells: Any, length_step: float, place_step: float) -> tuple[Any, Any]:
    """In cells. Multiples of an irrational step spread evenly, with no generator to agree on."""
    length = np.minimum(_MIN_SIDE * (1 + box * length_step % 1), cells)
    start = (cells - length) * (box * place_step % 1)
    return start, start + length


def _rows(boxes: int, columns: int, maps: Any, scales: Any) -> Any:
    box = np.arange(boxes)
    images, _, height, width = maps[box % len(maps)].T
    image, scale = box * images // boxes, scales[box % len(maps)]
    y1, y2 = _side(box, height, math.sqrt(2), math.sqrt(3))
    x1, x2 = _side(box, width, math.sqrt(5), math.sqrt(7))
    if columns == 1:
        return image.astype(np.int32)
    if columns == 4:  # as fractions of the map, with y first
        return np.stack([y1 / height, x1 / width, y2 / height, x2 / width], 1).astype(np.float32)
    if columns == 5:
        return np.stack([image, *(end / scale for end in (x1, y1, x2, y2))], 1).astype(np.float32)
    return None


def room(description: Description, inputs: Sequence[abi.Tensor]) -> int:
    """The most bytes that the samples take. It keeps what follows them aligned."""
    return sum(_sizes(description, inputs))


def make(
    description: Description, attributes: Mapping[str, Value], inputs: Sequence[abi.Tensor]
) -> bytes:
    """The dense contents of each input that holds boxes or image indices, one after another.

    It is empty if the boxes are of a kind that this does not know.
    """
    maps = [
        t.shape[:4] for n, t in enumerate(inputs) if description.input_at(n).role == Role.FEATURES
    ]
    if not maps:
        return b""
    scales = np.ravel(attributes.get("spatial_scales", attributes.get("spatial_scale", 1.0)))
    samples = b""
    for given, size in zip(inputs, _sizes(description, inputs), strict=True):
        if size:
            columns = given.shape[1] if given.rank > 1 else 1
            rows = _rows(given.shape[0], columns, np.array(maps), scales)
            if rows is None:
                return b""
            samples += rows.tobytes().ljust(size, b"\0")
    return samples


def point(description: Description, inputs: Sequence[abi.Tensor], copy: int) -> list[abi.Tensor]:
    """The inputs, with those that have samples pointed at a copy of them."""
    pointed = [abi.Tensor.from_buffer_copy(given) for given in inputs]
    for tensor, size in zip(pointed, _sizes(description, inputs), strict=True):
        if size:
            tensor.data, copy = copy, copy + size
    return pointed
