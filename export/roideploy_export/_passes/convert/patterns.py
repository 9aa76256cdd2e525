"""Small steps backwards through a graph. Each raises UnequalError unless it finds what it seeks."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from roideploy_export._passes.convert.foreign import UnequalError

Value = ir.Value | None


def expect(condition: object) -> None:
    if not condition:
        raise UnequalError


def is_op(value: Value, *ops: str) -> bool:
    node = None if value is None else value.producer()
    return node is not None and node.domain == "" and node.op_type in ops


def made_by(value: Value, *ops: str) -> ir.Node:
    node = None if value is None else value.producer()
    if node is None or not is_op(value, *ops):
        raise UnequalError
    return node


def attribute(node: ir.Node, name: str, default: Any) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def constant(value: Value) -> NDArray[Any]:
    while is_op(value, "Identity"):
        value = made_by(value, "Identity").inputs[0]
    if is_op(value, "Cast"):
        cast = made_by(value, "Cast")
        return constant(cast.inputs[0]).astype(ir.DataType(attribute(cast, "to", 1)).numpy())
    if value is None or value.is_graph_input():
        raise UnequalError
    if (tensor := ir.convenience.get_const_tensor(value)) is None:
        raise UnequalError
    return tensor.numpy()


def unchanged(value: Value, *casts: ir.DataType) -> ir.Value:
    """Goes back through nodes that change nothing, and through casts to these types."""
    while is_op(value, "Identity", "Cast", "Concat"):
        node = made_by(value, "Identity", "Cast", "Concat")
        changes_type = node.op_type == "Cast" and attribute(node, "to", 0) not in casts
        if len(node.inputs) > 1 or changes_type:
            break
        value = node.inputs[0]
    if value is None:
        raise UnequalError
    return value


def parts(value: Value, axis: int) -> Sequence[ir.Value]:
    """What a matrix or a vector was joined from."""
    value = unchanged(value, ir.DataType.FLOAT)
    if not is_op(value, "Concat") or abs(attribute(made_by(value, "Concat"), "axis", 0)) != axis:
        return [value]
    return [unchanged(part, ir.DataType.FLOAT) for part in made_by(value, "Concat").inputs]


def columns(value: Value, width: int) -> tuple[ir.Value, list[int]]:
    """The matrix, `width` wide, of which this is some columns, and which."""
    value = unchanged(value, ir.DataType.FLOAT, ir.DataType.INT64)
    if is_op(value, "Squeeze"):
        value = made_by(value, "Squeeze").inputs[0]
    node = made_by(value, "Gather", "Slice")
    if node.op_type == "Gather":
        expect(attribute(node, "axis", 0) in (1, -1))
        chosen = (constant(node.inputs[1]).ravel() % width).tolist()
    else:
        expect(len(node.inputs) >= 4)
        bounds = [constant(given).ravel().tolist() for given in node.inputs[1:]]
        expect(bounds[2] in ([1], [-1]) and bounds[3:] in ([], [[1]]))
        chosen = list(range(width)[bounds[0][0] : bounds[1][0]])
    return unchanged(node.inputs[0], ir.DataType.FLOAT), chosen
