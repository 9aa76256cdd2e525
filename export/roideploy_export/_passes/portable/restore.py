"""Turns the lowerings of a portable file back into roideploy's nodes."""

import onnx_ir as ir

from roideploy._core.native import DOMAIN, VERSION
from roideploy_export._graph.nodes import all_nodes, make_node, remove_if_unused
from roideploy_export._graph.splice import remove_unused, substitute
from roideploy_export._passes.portable.match import marked_nodes, match
from roideploy_export._passes.portable.recipe import MARK


class RestorePass(ir.passes.InPlacePass):
    """`restored` then has each marked node's name, and its operator or None if it was left."""

    def __init__(self) -> None:
        super().__init__()
        self.restored: list[tuple[str, str | None]] = []

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self.restored = []
        replaced: set[ir.Node] = set()
        initializers: set[ir.Value] = set()
        for last in marked_nodes(model):
            lowering = match(last, model)
            name = last.name or next((value.name for value in last.outputs), None) or ""
            self.restored.append((name, None if lowering is None else lowering.recipe.op))
            if lowering is not None:
                del last.metadata_props[MARK]
                recipe = lowering.recipe
                substitute(last, [make_node(recipe.op, lowering.inputs, recipe.attributes)])
                replaced |= lowering.nodes
                initializers |= lowering.initializers
        remove_unused([node for node in all_nodes(model) if node in replaced])
        for value in initializers:
            remove_if_unused(value)
        if replaced:
            model.opset_imports[DOMAIN] = VERSION
            for function in model.functions.values():
                if any(n.domain == DOMAIN for n in ir.traversal.RecursiveGraphIterator(function)):
                    function.opset_imports[DOMAIN] = VERSION
        return ir.passes.PassResult(model, modified=bool(replaced))
