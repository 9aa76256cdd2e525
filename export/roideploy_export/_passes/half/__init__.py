"""Rewrites a float32 graph in float16, but for the part that `Precision` keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy_export._graph.roles import SHAPE_ONLY
from roideploy_export._graph.splice import cast_after, replace_output
from roideploy_export._passes.half.precision import Precision
from roideploy_export._passes.half.ranges import Examples, measure_magnitudes
from roideploy_export._passes.half.values import is_float

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def _halve_attributes(node: ir.Node) -> None:
    """For nodes whose attributes, and not their inputs, decide their output's type."""
    if node.op_type in ("Constant", "ConstantOfShape"):
        given = next((attribute.value for attribute in node.attributes.values()), [0.0])
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor(
            "value", ir.tensor(np.asarray(given).astype(np.float16))
        )
    elif node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", _HALF)
    elif node.op_type.startswith(("Random", "EyeLike", "Bernoulli")):
        node.attributes["dtype"] = ir.AttrInt64("dtype", _HALF)


@dataclass(frozen=True)
class _Plan:
    """The types that one value is to have."""

    value: ir.Value
    is_half: bool
    other_uses: Sequence[tuple[ir.Node, int]]  # which read it in the other type
    leaves_as_half: bool  # whether it is a float32 value that the graph gives as float16


def _plan(value: ir.Value, precision: Precision) -> _Plan:
    uses = [use for use in value.uses() if use.node.op_type not in SHAPE_ONLY]
    float32_uses = [use for use in uses if precision.needs_float32(*use)]
    if (producer := value.producer()) is not None:
        is_half = not precision.stays_float32(producer)
    elif value.is_initializer():
        is_half = not float32_uses
    else:
        is_half = not precision.is_float32_outside(value)
    if is_half:
        return _Plan(value, True, float32_uses, leaves_as_half=False)
    is_result = producer is not None and value.is_graph_output()
    return _Plan(
        value,
        False,
        [use for use in uses if use not in float32_uses],
        leaves_as_half=is_result and not precision.is_float32_outside(value),
    )


def _apply(plan: _Plan) -> None:
    value = plan.value
    if plan.is_half:
        value.type = ir.TensorType(_HALF)
        if (producer := value.producer()) is not None:
            _halve_attributes(producer)
        if value.const_value is not None:
            halves = value.const_value.numpy().astype(np.float16)
            value.const_value = ir.tensor(halves, name=value.name)
    if plan.other_uses or plan.leaves_as_half:
        cast = cast_after(value, _FLOAT if plan.is_half else _HALF)
        for node, index in plan.other_uses:
            node.replace_input_with(index, cast)
        if plan.leaves_as_half:
            replace_output(value, cast)


class HalfPrecisionPass(ir.passes.InPlacePass):
    """The examples are inputs of the float32 graph, on which it measures each value's range.

    Afterwards, `float32_nodes` has the number of nodes that stayed float32, by cause.
    """

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        self._examples = examples
        self.float32_nodes: dict[str, int] = {}

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        passes.InlinePass()(model)
        passes.NameFixPass()(model)
        passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)
        graph, precision = model.graph, Precision(model, measure_magnitudes(model, self._examples))
        self.float32_nodes = precision.counts()
        computed = (value for node in graph for value in node.outputs)
        values = dict.fromkeys([*graph.inputs, *graph.initializers.values(), *computed])
        # Every choice is made before any type changes.
        plans = [_plan(value, precision) for value in values if is_float(value)]
        for plan in plans:
            _apply(plan)
        passes.NameFixPass()(model)
        return ir.passes.PassResult(model, modified=True)
