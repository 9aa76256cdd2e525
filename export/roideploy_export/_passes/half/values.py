"""Kinds of values in a float32 graph."""

import onnx_ir as ir

from roideploy_export._graph.nodes import fed_inputs
from roideploy_export._graph.roles import SHAPE_ONLY, sources


def is_float(value: ir.Value | None) -> bool:
    return (
        value is not None
        and isinstance(value.type, ir.TensorType)
        and value.dtype == ir.DataType.FLOAT
    )


def float_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and is_float(value)]


def find_data(model: ir.Model) -> set[ir.Value]:
    """The values that depend on what the inputs hold, and not only on constants and shapes."""
    data = set(fed_inputs(model))
    for node in model.graph:
        if node.op_type not in SHAPE_ONLY and not data.isdisjoint(sources(node)):
            data.update(node.outputs)
    return data
