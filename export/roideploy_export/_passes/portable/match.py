"""Tells whether the nodes before a mark are still those that lowering gives.

The mark's recipe is lowered again, and both graphs are walked back from their results. Names do not
count, nor whether a constant is a node or an initializer, nor whether equal nodes were merged.
"""

from dataclasses import dataclass, field

import onnx_ir as ir

from roideploy_export._graph.nodes import all_nodes
from roideploy_export._passes.portable.opsets import LEAST_OPSET
from roideploy_export._passes.portable.recipe import MARK, Recipe

Pair = tuple[ir.Value | None, ir.Value | None]  # what is expected, and what was found


@dataclass
class Lowering:
    recipe: Recipe
    inputs: list[ir.Value] = field(default_factory=list)
    nodes: set[ir.Node] = field(default_factory=set)  # those of subgraphs too
    initializers: set[ir.Value] = field(default_factory=set)


def _same_constant(expected: ir.TensorProtocol, found: ir.Value) -> bool:
    tensor = None if found.is_graph_input() else ir.convenience.get_const_tensor(found)
    return (
        tensor is not None
        and (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
        and tensor.tobytes() == expected.tobytes()
    )


def _outline(node: ir.Node) -> tuple[object, ...]:
    attributes = {
        name: (len(a.value.inputs), len(a.value.outputs))
        if a.type == ir.AttributeType.GRAPH and not a.is_ref()
        else a.value
        for name, a in node.attributes.items()
    }
    lists = {n: list(v) if isinstance(v, list | tuple) else v for n, v in attributes.items()}
    return node.domain, node.op_type, len(node.inputs), len(node.outputs), lists


def _walk(pending: list[Pair], bound: dict[ir.Value, ir.Value], lowering: Lowering) -> bool:
    while pending:
        expected, found = pending.pop()
        if expected is None or found is None:
            if expected is not found:
                return False
            continue
        template, node = expected.producer(), found.producer()
        if template is not None and template.op_type == "Constant":
            if not _same_constant(template.attributes["value"].as_tensor(), found):
                return False
            if node is None:
                lowering.initializers.add(found)
            else:
                lowering.nodes.add(node)
        elif expected in bound or template is None:
            if bound.setdefault(expected, found) is not found:
                return False
        elif node is None or expected.index() != found.index():
            return False
        elif _outline(template) == _outline(node):
            lowering.nodes.add(node)
            bound.update(zip(template.outputs, node.outputs, strict=True))
            pending += zip(template.inputs, node.inputs, strict=True)
            for name, attribute in template.attributes.items():
                if attribute.type == ir.AttributeType.GRAPH:
                    wanted, given = attribute.as_graph(), node.attributes[name].as_graph()
                    bound.update(zip(wanted.inputs, given.inputs, strict=True))
                    pending += zip(wanted.outputs, given.outputs, strict=True)
        else:
            return False
    return True


def marked_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if MARK in node.metadata_props]


def match(last: ir.Node, model: ir.Model) -> Lowering | None:
    """`last` is a marked node. None if the mark or the nodes were changed."""
    recipe, opset = Recipe.from_mark(last.metadata_props[MARK]), model.opset_imports.get("", 1)
    if recipe is None or opset < LEAST_OPSET or len(last.outputs) != 1:
        return None
    stand_ins = [ir.Value() for _ in range(recipe.inputs)]
    result = recipe.nodes(stand_ins, opset, "")[-1].outputs[0]
    lowering = Lowering(recipe)
    bound: dict[ir.Value, ir.Value] = {}
    if not _walk([(result, last.outputs[0])], bound, lowering):
        return None
    lowering.inputs = [bound[value] for value in stand_ins]
    for value, dtype in zip(lowering.inputs, recipe.input_types(), strict=True):
        if value.dtype == ir.DataType.DOUBLE or len({value.dtype, dtype} - {None}) > 1:
            return None
    return lowering


def lowered_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes of every lowering that is still whole, and those of their subgraphs."""
    lowerings = (match(node, model) for node in marked_nodes(model))
    return {node for lowering in lowerings if lowering for node in lowering.nodes}
