"""Puts nodes in the place of others."""

from collections.abc import Sequence

import onnx_ir as ir

from roideploy_export._graph.nodes import is_used, subgraphs


def substitute(old: ir.Node, nodes: Sequence[ir.Node]) -> None:
    """The last of the nodes takes the old one's names and uses. The old one stays, unused."""
    new, result = nodes[-1], old.outputs[0]
    new.name, new.doc_string = old.name, old.doc_string
    new.metadata_props.update(old.metadata_props)
    output = new.outputs[0]
    output.name, output.doc_string = result.name, result.doc_string
    output.type, output.shape = result.type, result.shape
    assert old.graph is not None
    old.graph.insert_before(old, nodes)
    result.replace_all_uses_with(output, replace_graph_outputs=True)


def detach(node: ir.Node) -> None:
    """It then uses no value, and nor do the nodes of its subgraphs."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    for graph in subgraphs(node):
        for inner in graph:
            detach(inner)


def remove_unused(nodes: Sequence[ir.Node]) -> None:
    """Of these nodes, which are in order."""
    for node in reversed(nodes):
        if not any(map(is_used, node.outputs)):
            detach(node)
            assert node.graph is not None
            node.graph.remove(node, safe=True)


def cast_after(value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Inserts a Cast of it, which nothing uses yet."""
    node = ir.node("Cast", [value], {"to": int(dtype)})
    cast, graph = node.outputs[0], value.graph
    cast.name, cast.dtype, cast.shape = f"{value.name}_{dtype.short_name()}", dtype, value.shape
    assert graph is not None
    if (producer := value.producer()) is None:
        graph.insert_before(graph[0], node)
    else:
        graph.insert_after(producer, node)
    return cast


def replace_output(old: ir.Value, new: ir.Value) -> None:
    """The new value takes the old one's place among its graph's outputs, and they swap names."""
    assert old.graph is not None
    old.name, new.name = new.name, old.name
    for place, output in enumerate(old.graph.outputs):
        if output is old:
            old.graph.outputs[place] = new
