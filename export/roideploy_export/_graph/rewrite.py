"""Puts several nodes in the place of one."""

from typing import Any

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy_export._graph.nodes import present_inputs, remove_if_unused

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def add_initializer(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    tensor = ir.tensor(array, name=name)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def add_constant(owner: ir.Node, array: Array, suffix: str) -> ir.Value:
    """An initializer that is named after a node."""
    assert owner.graph is not None
    return add_initializer(owner.graph, f"{owner.name}/{suffix}", np.array(array, order="C"))


class Rewrite:
    """Each call adds a node, which is named after the old one. Arrays become initializers."""

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self._old, self._graph, self._nodes = node, node.graph, list[ir.Node]()

    def __call__(self, op: str, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        step = f"{op}_{len(self._nodes)}"
        values = [
            add_constant(self._old, given, f"{step}_input_{n}")
            if isinstance(given, np.ndarray)
            else given
            for n, given in enumerate(inputs)
        ]
        return self.add(ir.node(op, values, attributes))

    def add(self, node: ir.Node) -> ir.Value:
        node.name = f"{self._old.name}/{node.op_type}_{len(self._nodes)}"
        self._nodes.append(node)
        (output,) = node.outputs
        output.name = f"{node.name}_output"
        return output

    def prepend(self) -> None:
        """In place of `finish`, if the old node is to stay."""
        self._graph.insert_before(self._old, self._nodes)

    def finish(self, result: ir.Value) -> None:
        old, inputs = self._old, present_inputs(self._old)
        ir.convenience.replace_nodes_and_values(
            self._graph, old, [old], self._nodes, old.outputs, [result]
        )
        for value in inputs:
            remove_if_unused(value)
