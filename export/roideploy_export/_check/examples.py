"""The inputs on which two files are compared: arrays, photos, or made-up ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy._detector.resize import resize_image
from roideploy._detector.settings import Settings
from roideploy._photos import as_pixels, read_photo
from roideploy_export._check.tensors import Arrays
from roideploy_export._graph import nodes
from roideploy_export._io.arrays import is_archive, read_example
from roideploy_export._io.photos import photos_at


def _expect_fit(path: Path, value: ir.Value, array: Array) -> None:
    if value.shape is not None:
        axes = [axis if isinstance(axis, int) and axis >= 0 else None for axis in value.shape]
        fits = array.ndim == len(axes) and all(
            axis in (None, length) for axis, length in zip(axes, array.shape, strict=True)
        )
        if not fits:
            taken = ", ".join("?" if axis is None else str(axis) for axis in axes)
            raise ValueError(
                f"{value.name} in {path} has the shape {list(array.shape)}, "
                f"but the model takes [{taken}]"
            )
    if value.dtype and value.dtype.is_integer():
        with np.errstate(invalid="ignore"):
            if not np.array_equal(array.astype(value.dtype.numpy()), array):
                raise ValueError(
                    f"{value.name} in {path} has values that are no {value.dtype.numpy()}"
                )


def _from_arrays(model: ir.Model, path: Path) -> Arrays:
    inputs = {str(value.name): value for value in nodes.fed_inputs(model)}
    given = read_example(path)
    arrays = dict(zip(inputs, given, strict=False)) if isinstance(given, list) else given
    if len(given) != len(inputs) or arrays.keys() != inputs.keys():
        raise ValueError(f"{path} must hold the model's inputs: {', '.join(inputs)}")
    for name, value in inputs.items():
        _expect_fit(path, value, arrays[name])
    return arrays


def _from_photo(model: ir.Model, path: Path) -> Arrays:
    if settings := Settings.from_metadata(model.metadata_props):
        pixels = as_pixels(path, settings.loading.with_any_turn)
        return prepare(settings, [pixels], np.dtype(np.float32))
    # Another exporter's detector, which takes one RGB picture, from 0 to 1 or as bytes.
    inputs = nodes.fed_inputs(model)
    axes = list(inputs[0].shape or ()) if len(inputs) == 1 else []
    if len(axes) not in (3, 4) or (isinstance(axes[-3], int) and axes[-3] != 3):
        raise ValueError(f"the model does not take a photo such as {path}: give an .npz file")
    photo = read_photo(path)
    height, width = (
        axis if isinstance(axis, int) else own
        for axis, own in zip(axes[-2:], photo.shape[:2], strict=True)
    )
    pixels = resize_image(photo, height, width)
    if len(axes) == 4:
        pixels = np.stack([pixels] * (axes[0] if isinstance(axes[0], int) else 1))
    as_bytes = inputs[0].dtype == ir.DataType.UINT8
    return {str(inputs[0].name): pixels.round() if as_bytes else pixels / 255}


def read_examples(model: ir.Model, paths: Sequence[str]) -> Iterator[tuple[Path, Arrays]]:
    """Each path is an .npz file, a photo, or a folder of photos."""
    for path in paths:
        for file in photos_at(path):
            yield file, _from_arrays(model, file) if is_archive(file) else _from_photo(model, file)
