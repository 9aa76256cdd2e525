"""Rewrites the forms of ONNX that onnx-ir would lose or misread, as equal ones that it reads."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_LONG_DOMAIN = "ai.onnx"  # the standard operators', which is mostly spelt ""
_MAX_DENSE_BYTES = 2**30


def _dense(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    name, shape = sparse.values.name, tuple(sparse.dims)
    values, indices = (
        numpy_helper.to_array(tensor, str(folder)) for tensor in (sparse.values, sparse.indices)
    )
    if math.prod(shape) * values.itemsize > _MAX_DENSE_BYTES:
        raise ValueError(f"the sparse tensor {name} would take more than 1 GB as a dense one")
    dense = np.zeros(shape, values.dtype)
    try:
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), shape)
        if indices.shape != values.shape or (indices < 0).any():
            raise IndexError("its indices do not fit its values")
        dense.reshape(-1)[indices] = values
    except (IndexError, ValueError, TypeError) as error:
        raise ValueError(f"the sparse tensor {name} is damaged: {error}") from None
    return numpy_helper.from_array(dense, name)


def _normalise_graph(graph: onnx.GraphProto, folder: Path) -> None:
    graph.initializer.extend(_dense(sparse, folder) for sparse in graph.sparse_initializer)
    graph.ClearField("sparse_initializer")
    _normalise_nodes(graph.node, folder)


def _normalise_nodes(nodes: Iterable[onnx.NodeProto], folder: Path) -> None:
    for node in nodes:
        if node.domain == _LONG_DOMAIN:
            node.domain = ""
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("sparse_tensor"):
                dense = _dense(attribute.sparse_tensor, folder)
                attribute.CopyFrom(onnx.helper.make_attribute("value", dense))
            if attribute.HasField("g"):
                _normalise_graph(attribute.g, folder)
            for graph in attribute.graphs:
                _normalise_graph(graph, folder)


def normalise(model: onnx.ModelProto, folder: Path) -> None:
    """Sparse tensors become dense. `folder` holds the external data."""
    for owner in (model, *model.functions):
        for opset in owner.opset_import:
            if opset.domain == _LONG_DOMAIN:
                opset.domain = ""
    _normalise_graph(model.graph, folder)
    for function in model.functions:
        _normalise_nodes(function.node, folder)
