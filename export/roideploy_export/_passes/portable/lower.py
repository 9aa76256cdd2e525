"""Lowers roideploy's nodes to standard ones that give the same values."""

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core import native
from roideploy._core.native import DOMAIN
from roideploy_export._graph.nodes import all_nodes, node_operator, present_inputs
from roideploy_export._graph.splice import remove_unused, substitute
from roideploy_export._passes.portable.opsets import raise_opset
from roideploy_export._passes.portable.recipe import LOWERINGS, MARK, Recipe
from roideploy_export._passes.quantized_pooling import part_poolings

_STANDARD = ("", "ai.onnx.ml")


def _refusal(node: ir.Node, reason: str) -> ValueError:
    name = f" (node {node.name})" if node.name else ""
    op = node.op_type if node.domain == DOMAIN else f"{node.domain}::{node.op_type}"
    return ValueError(f"a portable file cannot be written: {op}{name} {reason}")


def _check(node: ir.Node) -> None:
    """Standard nodes would not name a wrong input, so what the graph states is checked now."""
    if node.domain != DOMAIN or node.op_type not in LOWERINGS:
        raise _refusal(node, "has no exact form in standard ONNX")
    operator = node_operator(node)
    inputs = present_inputs(node)
    if any(value.dtype == ir.DataType.DOUBLE for value in inputs):
        raise _refusal(node, "gets float64, which only PyTorch runs")
    views = [
        native.tensor(value.dtype, [n if isinstance(n, int) else -1 for n in value.shape])
        for value in inputs
        if value.dtype is not None and value.shape is not None
    ]
    if len(views) == len(inputs):
        operator.infer(views)
    if len(node.outputs) != 1:
        raise _refusal(node, f"has {len(node.outputs)} outputs, but must have one")


def _taken_prefixes(nodes: Iterable[ir.Node]) -> set[str]:
    return {str(value.name).rpartition("/")[0] for node in nodes for value in node.outputs}


class PortablePass(ir.passes.InPlacePass):
    """What cannot be lowered is a ValueError. `lowered` then has each node's name and operator."""

    def __init__(self) -> None:
        super().__init__()
        self.lowered: list[tuple[str, str]] = []

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        imports, had_functions = dict(model.opset_imports), bool(model.functions)
        if had_functions:
            passes.InlinePass()(model)
        part_poolings(model.graph)
        ours = [node for node in all_nodes(model) if node.domain not in _STANDARD]
        for node in ours:
            _check(node)
        if ours:
            raise_opset(model)
        self.lowered = []
        taken = _taken_prefixes(all_nodes(model))
        for node in [node for node in all_nodes(model) if node.domain == DOMAIN]:
            prefix = f"{node.outputs[0].name}/portable"
            while prefix in taken:
                prefix += "_"
            taken.add(prefix)
            recipe, inputs = Recipe.of(node), present_inputs(node)
            nodes = recipe.nodes(inputs, model.opset_imports[""], prefix)
            self.lowered.append((node.name or node.outputs[0].name or "", node.op_type))
            substitute(node, nodes)
            nodes[-1].metadata_props[MARK] = recipe.mark()
            remove_unused([node])
        for domain in model.opset_imports.keys() - _STANDARD:
            del model.opset_imports[domain]
        modified = bool(ours) or had_functions or imports != model.opset_imports
        return ir.passes.PassResult(model, modified)
