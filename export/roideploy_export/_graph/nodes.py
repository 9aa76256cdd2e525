"""roideploy's nodes in ONNX graphs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from roideploy._core import native
from roideploy._core.native import DOMAIN, Kind, Role, Value

OPSET = 18
IR_VERSION = 10  # the newest that ONNX Runtime 1.18 reads

ATTRIBUTE_TYPES = {
    Kind.INT: ir.AttributeType.INT,
    Kind.FLOAT: ir.AttributeType.FLOAT,
    Kind.STRING: ir.AttributeType.STRING,
    Kind.FLOATS: ir.AttributeType.FLOATS,
}
# The types that do not follow the features'.
ROLE_TYPES = {Role.COORDINATES: ir.DataType.FLOAT, Role.INDICES: ir.DataType.INT32}


def complete_attributes(op: str, given: Mapping[str, Value]) -> list[tuple[str, Kind, Any]]:
    """Every attribute that a node is written with, checked, with defaults for those not given."""
    casts = {Kind.INT: int, Kind.FLOAT: float, Kind.STRING: str, Kind.FLOATS: list}
    parameters = native.all_operators()[op].parameters
    values: dict[str, Any] = {p.name: p.default for p in parameters if p.default is not None}
    values |= given
    values |= {p.name: casts[p.kind](values[p.name]) for p in parameters if p.name in values}
    native.Operator(op, values)
    plugin = [(name, Kind.STRING, value) for name, value in native.PLUGIN_ATTRIBUTES.items()]
    return [(p.name, p.kind, values[p.name]) for p in parameters] + plugin


def make_node(op: str, inputs: Sequence[ir.Value], attributes: Mapping[str, Value]) -> ir.Node:
    written = complete_attributes(op, attributes)
    return ir.Node(DOMAIN, op, inputs, [ir.Attr(n, ATTRIBUTE_TYPES[k], v) for n, k, v in written])


def present_inputs(node: ir.Node) -> list[ir.Value]:
    """Without the optional ones that are left out."""
    return [value for value in node.inputs if value is not None]


def attribute_values(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def works_on_tensors(node: ir.Node) -> bool:
    """Whether all its values are known to be tensors, and it has no subgraph."""
    values = [value for value in (*present_inputs(node), *node.outputs) if value.name]
    return all(isinstance(value.type, ir.TensorType) for value in values) and not subgraphs(node)


def node_operator(node: ir.Node) -> native.Operator:
    given = {}
    for name, attribute in node.attributes.items():
        if attribute.type not in ATTRIBUTE_TYPES.values():
            raise ValueError(
                f"{node.op_type}: attribute {name} is of the type {attribute.type}, "
                "which no attribute has"
            )
        if name not in native.PLUGIN_ATTRIBUTES:
            given[name] = attribute.value
    return native.Operator(node.op_type, given)


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Those of subgraphs and local functions too."""
    graphs: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in graphs:
        yield from ir.traversal.RecursiveGraphIterator(graph)


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def remove_if_unused(value: ir.Value) -> None:
    """Removes its node or its initializer, and then whatever only that node used."""
    pending = [value]
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None:
            if value.graph and not (is_used(value) or value.is_graph_input()):
                value.graph.initializers.pop(value.name or "", None)
        elif node.graph is not None and not any(map(is_used, node.outputs)):
            pending += present_inputs(node)
            node.graph.remove(node, safe=True)


def count_ours(model: ir.Model) -> dict[str, int]:
    return dict(Counter(node.op_type for node in all_nodes(model) if node.domain == DOMAIN))


def check_ours(model: ir.Model) -> bool:
    """Whether it has nodes of ours. Bad ones are refused: runtimes ignore a misspelt attribute."""
    ours = [node for node in all_nodes(model) if node.domain == DOMAIN]
    for node in ours:
        if any(attribute.is_ref() for attribute in node.attributes.values()):
            continue
        try:
            node_operator(node)
        except ValueError as error:
            raise ValueError(f"node {node.name or '(unnamed)'}: {error}") from None
        for name, value in native.PLUGIN_ATTRIBUTES.items():
            if node.attributes.get(name, ir.AttrString(name, "")).value != value:
                raise ValueError(
                    f"node {node.name or '(unnamed)'}: attribute {name} must be {value!r}"
                )
    return bool(ours)


def has_halves(model: ir.Model) -> bool:
    values = (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values())
    types = [value.dtype for value in values]
    types += [node.attributes.get("to", ir.AttrInt64("to", 0)).value for node in all_nodes(model)]
    return any(dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) for dtype in types)


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Old models also list their weights as inputs."""
    return [value for value in model.graph.inputs if not value.is_initializer()]


def graph_inputs(arrays: Sequence[NDArray[Any]]) -> list[ir.Value]:
    return [
        ir.val(f"input_{index}", ir.DataType.from_numpy(array.dtype), array.shape)
        for index, array in enumerate(arrays)
    ]


def one_node_model(node: ir.Node, dtype: ir.DataType) -> onnx.ModelProto:
    """A model of this node alone. Its inputs that are not constant become the graph's."""
    node.outputs[0].name, node.outputs[0].dtype = "output", dtype
    values = present_inputs(node)
    graph = ir.Graph(
        [value for value in values if value.const_value is None],
        node.outputs,
        nodes=[node],
        initializers=[value for value in values if value.const_value is not None],
        opset_imports={"": OPSET, node.domain: OPSET if node.domain == "" else 1},
        name=node.op_type,
    )
    return ir.to_proto(ir.Model(graph, ir_version=IR_VERSION))


def feeds_of(arrays: Sequence[NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {f"input_{index}": np.ascontiguousarray(array) for index, array in enumerate(arrays)}
