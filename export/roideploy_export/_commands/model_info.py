"""Finds what an ONNX file or an engine holds. It needs no runtime, and no GPU."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from roideploy._detector.settings import Settings
from roideploy._runtime.runner import runtime_of
from roideploy._runtime.tensorrt.metadata import TENSORS_KEY, read_metadata
from roideploy._runtime.tensorrt.plan import read_header
from roideploy_export._graph import nodes
from roideploy_export._graph.model_file import load_model
from roideploy_export._io.files import expect_file
from roideploy_export._io.provenance import read_provenance
from roideploy_export._io.text import some
from roideploy_export._passes.portable import lowered_nodes

_LOADERS = {
    "any": "read as all usual loaders read them",
    "pillow": "read as Pillow reads them",
    "mmcv_pillow": "read as Pillow reads them",
    "opencv": "read as OpenCV reads them",
    "raw": "as they are stored",
    "opencv_raw": "as they are stored",
}
_EXIF = {
    "apply": "turned upright by EXIF",
    "ignore": "not turned by EXIF",
    None: "one that EXIF turns needs --exif",
}


def _type_and_shape(dtype: object, axes: Sequence[object]) -> str:
    return f"{dtype} [{', '.join(map(str, axes))}]"


def describe_tensors(values: Sequence[ir.Value]) -> dict[str, str]:
    return {
        str(value.name): _type_and_shape(
            value.dtype.numpy() if value.dtype else "?",
            [axis if isinstance(axis, int) else axis.value or "?" for axis in value.shape or ()],
        )
        for value in values
    }


def _numbers(values: Sequence[float]) -> str:
    return " ".join(f"{value:.4g}" for value in values)


def describe_settings(settings: Settings) -> dict[str, str]:
    """Those that a user must compare with the training, in words."""
    if settings.scale_factor:
        sizes = "{:g} times as high and {:g} times as wide".format(*settings.scale_factor)
    elif settings.resize == "none":
        sizes = "as the photo is"
    elif settings.fixed_size:
        sizes = "{} high and {} wide".format(*settings.fixed_size)
    else:
        sizes = f"shorter side {settings.min_size}, longer side up to {settings.max_size}"
    is_colour = len(settings.mean) == 3 or settings.channel_order == "BGR"
    order = settings.channel_order if is_colour else "the channels"
    scale = {"uint8": "from 0 to 1", "uint16": "divided by 65535"}.get(settings.samples, "unscaled")
    names = list(settings.class_names or ())[settings.first_label :]
    described = {
        "sizes": sizes,
        "photos": f"{settings.photo_channels} × {settings.samples}, {_LOADERS[settings.loader]}; "
        f"{_EXIF[settings.exif]}",
        "normalising": f"{order} {scale}, with mean {_numbers(settings.mean)} and std "
        f"{_numbers(settings.std)}",
        "classes": f"{some(names, 8)}, from label {settings.first_label} on"
        if names
        else "no names; `export --classes FILE` gives them",
    }
    if settings.tile:
        described["tiles"] = "{} high and {} wide, which share {}".format(
            *settings.tile, settings.overlap
        )
    if settings.takes_boxes:
        described["boxes"] = f"given by the caller, as {settings.box_convention}"
    if settings.nms_across_classes:
        described["suppression"] = "across classes"
    return described


def _of_engine(path: str) -> tuple[dict[str, Any], dict[str, str]]:
    file = expect_file(path, "engine")
    if (header := read_header(file)) is None:
        raise ValueError(f"{path} is not a TensorRT engine")
    if file.stat().st_size < header.size:
        raise ValueError(f"{path} is cut short")
    metadata = read_metadata(path)
    inputs, outputs = (
        {
            name: _type_and_shape(dtype, ["?" if axis < 0 else axis for axis in shape])
            for name, (dtype, shape) in tensors.items()
        }
        for tensors in json.loads(metadata.get(TENSORS_KEY, "[{}, {}]"))
    )
    facts = {
        "kind": f"engine of {header.package} {header.version}".strip(),
        "compute_capabilities": list(header.capabilities),
    }
    return facts | {"inputs": inputs, "outputs": outputs}, metadata


def _of_onnx(path: str) -> tuple[dict[str, Any], dict[str, str]]:
    model = load_model(path)
    traits = {
        f"opset {model.opset_imports.get('', '?')}": True,
        "half precision": nodes.has_halves(model),
        "int8": any(node.op_type == "DequantizeLinear" for node in nodes.all_nodes(model)),
        "portable": bool(lowered_nodes(model)),
    }
    facts = {
        "kind": ", ".join(["ONNX file", *(name for name, holds in traits.items() if holds)]),
        "inputs": describe_tensors(model.graph.inputs),
        "outputs": describe_tensors(model.graph.outputs),
        "nodes": nodes.count_ours(model),
    }
    return facts, model.metadata_props


def model_facts(path: str) -> tuple[dict[str, Any], Settings | None]:
    facts, metadata = _of_onnx(path) if runtime_of(path).reads_onnx else _of_engine(path)
    settings = Settings.from_metadata(metadata)
    facts["detector"] = settings and dataclasses.asdict(settings)
    return facts | {"provenance": read_provenance(metadata)}, settings
