"""Sensible inputs for a model that comes with none: valid boxes and indices, and a picture."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings
from roideploy_export._graph import nodes
from roideploy_export._io import photos

_BOXES, _IMAGE_SIDE, _MAP_SIDE = 32, 480, 64


def _read_by(value: ir.Value, op: str, index: int) -> bool:
    """Directly, or after a cast."""
    return any(
        (node.op_type, place) == (op, index)
        or (node.op_type == "Cast" and _read_by(node.outputs[0], op, index))
        for node, place in value.uses()
    )


def _kind(value: ir.Value) -> str:
    assert value.shape is not None
    assert value.dtype is not None
    axes = list(value.shape)
    if not value.dtype.is_floating_point():
        if len(axes) == 1 and value.dtype.is_integer():
            return "indices"
        return "image" if len(axes) > 2 else "other"
    if _read_by(value, "DeformPSRoIPool", 2) or _read_by(value, "DeformRoIPool", 2):
        return "offsets"
    if (len(axes) == 2 and axes[1] in (4, 5, 6)) or (len(axes) == 3 and axes[2] == 4):
        return "boxes"
    if _read_by(value, "PaddedNMSRotated", 0):
        return "boxes"
    if len(axes) in (3, 4) and axes[-3] == 3:
        return "image"
    return "map" if len(axes) == 4 else "other"


def _finest_scale(model: ir.Model) -> float:
    scales = []
    for node in nodes.all_nodes(model):
        for name in ("spatial_scale", "spatial_scales"):
            if name in node.attributes and not node.attributes[name].is_ref():
                scales += np.ravel(node.attributes[name].value).tolist()
    return float(max((scale for scale in scales if scale > 0), default=1))


def random_boxes(
    random: np.random.Generator, shape: list[int], extent: Array, images: int
) -> Array:
    """From a twentieth of the picture to most of it."""
    rows = (*shape[:-1], 2)
    share = np.exp(random.uniform(math.log(0.05), math.log(0.9), (*shape[:-1], 1)))
    size = extent * share * random.uniform(0.7, 1, rows)
    start = random.uniform(0, 1, rows) * (extent - size)
    index = random.integers(0, images, (*shape[:-1], 1))
    if shape[-1] == 6:
        angles = random.uniform(-1.5, 1.5, index.shape)
        return np.concatenate([index, start + size / 2, size, angles], -1)
    return np.concatenate([index, start, start + size], -1)[..., -shape[-1] :]


def _shapes(inputs: list[ir.Value]) -> dict[ir.Value, list[int]]:
    named: dict[Any, int] = {}
    shapes = {}
    for value in inputs:
        assert value.shape is not None
        kind, rank, shape = _kind(value), value.shape.rank(), []
        for n, axis in enumerate(value.shape):
            usual = {"image": _IMAGE_SIDE, "map": _MAP_SIDE}.get(kind, 1) if n >= rank - 2 else 1
            if (kind, n) in (("indices", 0), ("offsets", 0), ("boxes", rank - 2)):
                usual = _BOXES
            if isinstance(axis, int) and axis >= 0:
                shape.append(axis)
            else:  # axes of one name get one length
                name = getattr(axis, "value", None) or (value, n)
                shape.append(named.setdefault(name, usual))
        shapes[value] = shape
    return shapes


def synthetic_inputs(model: ir.Model) -> dict[str, Array]:
    inputs = nodes.fed_inputs(model)
    for value in inputs:
        if (
            value.shape is None
            or not isinstance(value.type, ir.TensorType)
            or value.dtype == ir.DataType.STRING
        ):
            raise ValueError(f"cannot make up the input {value.name}: add --example FILE.npz")
    if settings := Settings.from_metadata(model.metadata_props):
        photo = photos.synthetic_photo_for(settings, 480, 640)
        return prepare(settings, [photo], np.dtype(np.float32))
    random, shapes = np.random.default_rng(0), _shapes(inputs)
    maps = [shapes[value] for value in inputs if _kind(value) in ("image", "map")]
    largest = max(
        maps, key=lambda shape: shape[-2] * shape[-1], default=[1, 1, _MAP_SIDE, _MAP_SIDE]
    )
    # Boxes are in an image's pixels, which a feature map is a fraction of.
    readers = (node for value in inputs if shapes[value] is largest for node in value.consumers())
    is_map = largest[-3] != 3 or any("roi" in node.op_type.lower() for node in readers)
    extent = np.array([largest[-1], largest[-2]]) / (_finest_scale(model) if is_map else 1)
    images = max(largest[0] if len(largest) == 4 else 1, 1)

    def make(value: ir.Value, shape: list[int], dtype: np.dtype[Any]) -> Array:
        kind = _kind(value)
        if _read_by(value, "PaddedNMSRotated", 0):
            return random_boxes(random, [*shape[:-1], 6], extent, images)[..., 1:]
        if kind == "boxes":
            is_normalised = _read_by(value, "CropAndResize", 1)
            return random_boxes(random, shape, np.ones(2) if is_normalised else extent, images)
        if kind == "indices":
            return random.integers(0, images, shape)
        if kind == "image":
            photo = photos.synthetic_photo(shape[-2], shape[-1], math.prod(shape[:-2]))
            pixels = photo.transpose(2, 0, 1).reshape(shape)
            return pixels if dtype.kind in "iu" else pixels / 255
        return np.ones(shape) if dtype.kind in "biu" else random.standard_normal(shape)

    dtypes = {value: value.dtype.numpy() for value in inputs if value.dtype}
    return {
        str(v.name): np.asarray(make(v, shapes[v], dtypes[v])).astype(dtypes[v]) for v in inputs
    }
