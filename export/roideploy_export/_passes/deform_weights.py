"""Stores a deformable convolution's weights in the form in which its products take them.

The exporters leave large ones to be rearranged when the file loads, and a quantiser then takes them
for activations.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from roideploy._core.native import DOMAIN
from roideploy_export._graph.convolution import SAMPLER
from roideploy_export._graph.nodes import all_nodes, attribute_values, remove_if_unused
from roideploy_export._graph.rewrite import add_initializer

# Each takes the node's attributes and then its inputs.
_REARRANGEMENTS: dict[str, Callable[..., NDArray[Any]]] = {
    "Gather": lambda given, data, indices: data.take(indices, given.get("axis", 0)),
    "Identity": lambda _, data: data,
    "Reshape": lambda _, data, shape: data.reshape(
        [length or data.shape[axis] for axis, length in enumerate(shape)]
    ),
    "Transpose": lambda given, data: data.transpose(given.get("perm")),
}


def _evaluate(value: ir.Value | None) -> NDArray[Any] | None:
    """None unless it is a rearranged constant."""
    if value is None or value.is_graph_input():
        return None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return tensor.numpy()
    node = value.producer()
    if node is None or node.domain != "" or node.op_type not in _REARRANGEMENTS:
        return None
    inputs = [_evaluate(given) for given in node.inputs]
    if any(array is None for array in inputs):
        return None
    attributes = attribute_values(node)
    return _REARRANGEMENTS[node.op_type](attributes, *inputs)


class DeformWeightsPass(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        in_functions = {n for f in model.functions.values() for n in f}  # they have no initializers
        operands = [
            (product, index)
            for node in all_nodes(model)
            if (node.domain, node.op_type) == (DOMAIN, SAMPLER) and node not in in_functions
            for product in node.outputs[0].consumers()
            if product.op_type in ("MatMul", "Conv")
            for index in range(1, len(product.inputs))
        ]
        stored: dict[Any, ir.Value] = {}  # a head has the same weights on each level of a pyramid
        for product, index in operands:
            value, graph = product.inputs[index], product.graph
            if value is None or graph is None or (array := _evaluate(value)) is None:
                continue
            array = np.ascontiguousarray(array)
            key = (graph, array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
            if key not in stored:
                name = f"{value.name}_stored"
                stored[key] = (
                    value if value.is_initializer() else add_initializer(graph, name, array)
                )
            product.replace_input_with(index, stored[key])
            remove_if_unused(value)
        return ir.passes.PassResult(model, modified=bool(stored))
