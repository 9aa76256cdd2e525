"""Loads and saves ONNX files, with clear errors."""

import os
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from roideploy_export._graph.nodes import all_nodes
from roideploy_export._graph.normalise import normalise
from roideploy_export._io.files import StrPath, expect_file

_PROTOBUF_LIMIT = 2**31 - 2**26


def _external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    tensors: list[object] = [
        v.const_value for graph in model.graphs() for v in graph.initializers.values()
    ]
    for node in all_nodes(model):
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.TENSORS:
                tensors.extend(attribute.value or ())
            else:
                tensors.append(attribute.value)
    return [tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor)]


def data_files(model: ir.Model) -> set[Path]:
    """The files that hold its external data."""
    return {Path(tensor.base_dir, tensor.location) for tensor in _external_tensors(model)}


def _attach_data(model: ir.Model, path: Path) -> None:
    folder = path.absolute().parent
    # In Hugging Face's cache, the model and its data are both links into one other folder.
    homes = (folder.resolve(), path.resolve().parent)
    for tensor in _external_tensors(model):
        file = Path(os.path.realpath(folder / tensor.location))
        if os.path.isabs(tensor.location) or not any(map(file.is_relative_to, homes)):
            raise ValueError(
                f"{path} names the external data {tensor.location}, which is outside its folder"
            )
        if not file.is_file():
            raise FileNotFoundError(
                f"{path} needs the external data {folder / tensor.location}, which is missing"
            )
        if file.stat().st_size < (tensor.offset or 0) + (tensor.length or tensor.nbytes):
            raise ValueError(f"{file}, the external data of {path}, is cut short")
        tensor.base_dir = folder
        if not file.is_relative_to(homes[0]):  # onnx-ir would refuse to follow the link
            tensor.base_dir, tensor._location = file.parent, file.name


def load_model(path: StrPath) -> ir.Model:
    """External data is checked, but stays on the disk."""
    file = expect_file(path, "model file")
    if file.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    try:
        proto = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError:
        proto = onnx.ModelProto()
    # A file that ends exactly after its graph still parses, but has lost its opsets.
    if not (proto.ir_version and proto.HasField("graph") and proto.opset_import):
        raise ValueError(f"{path} is not an ONNX model, or is cut short")
    normalise(proto, file.absolute().parent)
    model = ir.from_proto(proto)
    model.graph.sort()  # some tools leave the nodes in any order, which ONNX Runtime takes
    _attach_data(model, file)
    return model


def save_model(model: ir.Model, path: Path, external: bool = False) -> None:
    """Weights go to NAME.data beside it, if asked or if they do not fit in an ONNX file."""
    values = [value for graph in model.graphs() for value in graph.initializers.values()]
    size = sum(value.const_value.nbytes for value in values if value.const_value is not None)
    for node in all_nodes(model):  # only initializers can be moved to a new data file
        for name, attribute in list(node.attributes.items()):
            if isinstance(attribute.value, ir.ExternalTensor):
                (tensor,) = ir.external_data.convert_tensors_from_external([attribute.value])
                node.attributes[name] = ir.AttrTensor(name, tensor)
    if external or size > _PROTOBUF_LIMIT:
        ir.save(model, path, format="protobuf", external_data=f"{path.name}.data")
    else:
        ir.external_data.load_to_model(model)
        ir.save(model, path, format="protobuf")
