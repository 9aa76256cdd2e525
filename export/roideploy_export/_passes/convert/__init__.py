"""Replaces other projects' RoI nodes with roideploy's, and touches nothing else in a graph."""

import contextlib
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core import native
from roideploy._core.native import DOMAIN, VERSION
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.convolution import SAMPLER, convolution_nodes
from roideploy_export._graph.nodes import (
    ROLE_TYPES,
    all_nodes,
    complete_attributes,
    make_node,
    remove_if_unused,
)
from roideploy_export._graph.splice import substitute
from roideploy_export._graph.tensor import FLOAT, Tensor, concat
from roideploy_export._passes.convert.attention import Example, replace_attention
from roideploy_export._passes.convert.foreign import (
    ATTENTION,
    Equal,
    EqualConvolution,
    UnequalError,
    rule_for,
    why_unknown,
)
from roideploy_export._passes.convert.pyramid import SCATTERS, match_pyramid
from roideploy_export._passes.deform_weights import DeformWeightsPass
from roideploy_export._passes.portable import RestorePass

PORTABLE = "portable nodes"


@dataclass(frozen=True)
class Change:
    """What was done about one node, or about a pyramid that ends in it."""

    node: str
    was: str
    became: str | None  # None if it was left
    reason: str = ""


def _expect_no_double(features: ir.Value, maybe_double: bool) -> None:
    if features.dtype == ir.DataType.DOUBLE or (features.dtype is None and maybe_double):
        raise UnequalError("its features are, or may be, float64")


def _replace(old: ir.Node, equal: Equal, opset: int, maybe_double: bool) -> None:
    description = native.operators()[equal.op]
    _expect_no_double(equal.inputs[description.features_index() or 0], maybe_double)
    try:
        complete_attributes(equal.op, equal.attributes)
    except (ValueError, TypeError) as error:
        raise UnequalError(str(error)) from None

    builder = Builder(opset, f"{old.outputs[0].name}/roideploy_")
    types = [ROLE_TYPES.get(description.input_at(n).role) for n in range(len(equal.inputs))]
    inputs = [
        value if dtype is None else builder.read(value, dtype).value
        for value, dtype in zip(equal.inputs, types, strict=True)
    ]
    if equal.indices is not None:
        column = builder.read(equal.indices, FLOAT).reshape(-1, 1)
        inputs[1] = concat([column, Tensor(builder, inputs[1], FLOAT)], 1).value
    result = builder.append(make_node(equal.op, inputs, equal.attributes)).outputs[0]
    if equal.has_heads:
        heads = Tensor(builder, inputs[0], None).shape().slice(2, 4)
        Tensor(builder, result, None).reshape(0, 0, heads)
    _substitute(old, builder.nodes)


def _replace_convolution(old: ir.Node, equal: EqualConvolution, maybe_double: bool) -> None:
    _expect_no_double(equal.operands.features, maybe_double)
    prefix = str(old.outputs[0].name)
    _substitute(old, convolution_nodes(equal.convolution, equal.operands, prefix))


def _substitute(old: ir.Node, nodes: list[ir.Node]) -> None:
    substitute(old, nodes)
    remove_if_unused(old.outputs[0])


def _has_doubles(model: ir.Model) -> bool:
    for node in all_nodes(model):
        types = [value.dtype for value in node.inputs if value is not None]
        types += [
            a.value if a.name == "to" else getattr(a.value, "dtype", None)
            for a in node.attributes.values()
        ]
        if ir.DataType.DOUBLE in types:
            return True
    return False


def _takes_attributes(function: ir.Function) -> bool:
    nodes = filter(rule_for, ir.traversal.RecursiveGraphIterator(function))
    return any(attribute.is_ref() for node in nodes for attribute in node.attributes.values())


def _replace_pyramids(nodes: list[ir.Node], opset: int, maybe_double: bool) -> list[Change]:
    changes = []
    # From the end, so that a whole pyramid is met before its first few levels.
    for node in reversed(nodes):
        if node.graph is not None and node.domain == "" and node.op_type in SCATTERS:
            with contextlib.suppress(UnequalError):
                pyramid = match_pyramid(node, opset)
                _replace(node, pyramid, opset, maybe_double)
                was = f"a pyramid of {len(pyramid.inputs) - 1} RoiAlign"
                changes.append(Change(node.name or "", was, pyramid.op))
    return changes[::-1]


def _restore_lowerings(model: ir.Model) -> list[Change]:
    restoring = RestorePass()
    restoring(model)
    edited = "they were changed after they were written, or are of another release"
    return [Change(name, PORTABLE, op, "" if op else edited) for name, op in restoring.restored]


def _name_and_kind(node: ir.Node) -> tuple[str, str]:
    name = node.name or next((value.name for value in node.outputs), None)
    return name or "", f"{node.domain}::{node.op_type}".removeprefix("::")


def _unknown_nodes(model: ir.Model) -> list[Change]:
    return [
        Change(*_name_and_kind(node), None, reason)
        for node in all_nodes(model)
        if rule_for(node) is None and node.op_identifier() not in model.functions
        if (reason := why_unknown(node))
    ]


def _replace_nodes(nodes: list[ir.Node], opset: int, maybe_double: bool) -> list[Change]:
    changes = []
    for node in nodes:
        if node.graph is None or (rule := rule_for(node)) is None:
            continue
        name, was = _name_and_kind(node)
        try:
            equal = rule(node, opset)
            if isinstance(equal, EqualConvolution):
                _replace_convolution(node, equal, maybe_double)
                changes.append(Change(name, was, SAMPLER))
            else:
                _replace(node, equal, opset, maybe_double)
                changes.append(Change(name, was, equal.op))
        except (UnequalError, ValueError, TypeError) as reason:
            changes.append(Change(name, was, None, str(reason)))
    return changes


class ConvertPass(ir.passes.InPlacePass):
    """`changes` then says what became of each foreign node, and of each lowering.

    Without `example`, which gives inputs for the model, attention with GridSample is left alone.
    """

    def __init__(self, example: Example | None = None) -> None:
        super().__init__()
        self._example = example
        self.changes: list[Change] = []

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self.changes = _restore_lowerings(model) + _unknown_nodes(model)
        if any(map(rule_for, all_nodes(model))):
            self._replace_foreign_nodes(model)
        if self._example:  # last, since the model must run
            for name, reason in replace_attention(model, self._example):
                became = None if reason else ATTENTION
                self.changes.append(Change(name, "attention with GridSample", became, reason))
        return ir.passes.PassResult(model, any(change.became for change in self.changes))

    def _replace_foreign_nodes(self, model: ir.Model) -> None:
        # Such a function's nodes have no attributes of their own until it is inlined.
        while any(map(_takes_attributes, model.functions.values())):
            if not passes.InlinePass(criteria=_takes_attributes)(model).modified:
                break
        maybe_double = _has_doubles(model)
        # A deformable convolution's weights may be computed, and their shape is needed.
        if maybe_double or any("DeformConv" in node.op_type for node in all_nodes(model)):
            passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)

        owners: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
        for owner in owners:
            opset = owner.opset_imports.get("", 1)
            nodes = list(ir.traversal.RecursiveGraphIterator(owner))
            changes = _replace_pyramids(nodes, opset, maybe_double)
            changes += _replace_nodes(nodes, opset, maybe_double)
            if any(change.became for change in changes):
                owner.opset_imports[DOMAIN] = model.opset_imports[DOMAIN] = VERSION
            self.changes += changes
        if any(change.became == SAMPLER for change in self.changes):
            DeformWeightsPass()(model)
