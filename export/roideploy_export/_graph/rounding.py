"""Makes a graph round and overflow each float16 value, as its type says.

ONNX Runtime's CPU provider computes a chain of float16 nodes in float32, and rounds only at the
chain's end. It removes only the casts that it inserted itself, so casts in the graph settle that.
"""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core import native
from roideploy._core.native import DOMAIN, Role
from roideploy_export._graph.nodes import ROLE_TYPES, all_nodes, present_inputs, works_on_tensors
from roideploy_export._graph.splice import cast_after, replace_output

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
# They take their output's type from an attribute, or from one particular input.
_CONVERSIONS = {
    "Cast",
    "CastLike",
    "BitCast",
    "EyeLike",
    "Bernoulli",
    "DequantizeLinear",
    "RandomNormalLike",
    "RandomUniformLike",
}


def _type_our_outputs(model: ir.Model) -> bool:
    """ONNX's inference does not know our nodes. Returns whether any lacked a type."""
    changed = False
    for node in all_nodes(model):
        if node.domain != DOMAIN or node.outputs[0].dtype is not None:
            continue
        operator = native.all_operators()[node.op_type]
        if operator.output_role == Role.VALUES:
            features = node.inputs[operator.features_index() or 0]
            dtype = None if features is None else features.dtype
        else:
            dtype = ROLE_TYPES[operator.output_role]
        if dtype is not None:
            node.outputs[0].dtype, changed = dtype, True
    return changed


def _infer_types(model: ir.Model) -> None:
    inference = passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)
    inference(model)
    while _type_our_outputs(model):
        inference(model)


def _computes_in_half(node: ir.Node) -> bool:
    return (
        node.op_type not in _CONVERSIONS
        and works_on_tensors(node)
        and any(value.dtype == _HALF for value in present_inputs(node))
        and any(value.dtype == _HALF for value in node.outputs)
    )


def _only_feeds_relu(value: ir.Value) -> bool:
    """Rounding after a ReLU gives the same as before it, and lets the two nodes be fused."""
    users = [(node.domain, node.op_type) for node in value.consumers()]
    return users == [("", "Relu")] and not value.is_graph_output()


def _round(value: ir.Value) -> None:
    uses, rounded = value.uses(), cast_after(value, _HALF)
    for node, index in uses:
        node.replace_input_with(index, rounded)
    if value.is_graph_output():
        replace_output(value, rounded)


def round_halves(model: ir.Model) -> None:
    """Each float16 node then computes in float32, as a GPU sums, and its results are rounded."""
    passes.InlinePass()(model)
    _infer_types(model)
    nodes = list(filter(_computes_in_half, all_nodes(model)))
    widened: dict[ir.Value, ir.Value] = {}
    for node in nodes:
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype == _HALF:
                if value not in widened:
                    widened[value] = cast_after(value, _FLOAT)
                node.replace_input_with(index, widened[value])
        for value in node.outputs:
            if value.dtype == _HALF:
                value.type = ir.TensorType(_FLOAT)
                if not _only_feeds_relu(value):
                    _round(value)
    passes.NameFixPass()(model)
