"""Finds the steps of norms that are written out, such as `(x - mean) / sqrt(variance + eps)`.

A square overflows float16 from 256 on, and an exponential from 11. So, as in PyTorch's autocast,
powers, exponentials and sums stay float32, and so does the arithmetic on their results.
"""

from collections.abc import Set

import onnx_ir as ir

from roideploy_export._graph.roles import RESHAPING
from roideploy_export._passes.half.values import float_inputs

_GROWING = {
    "Pow",
    "Exp",
    "Reciprocal",
    "CumSum",
    "ReduceSum",
    "ReduceSumSquare",
    "ReduceProd",
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "LpNormalization",
    "MeanVarianceNormalization",
    "LpPool",
    "GlobalLpPool",
}
_MEANS = {"ReduceMean", "GlobalAveragePool", "AveragePool"}
_SCALING = {"Mul", "Div"}
_ARITHMETIC = _SCALING | {"Add", "Sub"}
_ELEMENTWISE = {"Sqrt", "Log", "Abs", "Neg", "Clip", "Max", "Min"}
_MOVING = {*RESHAPING, "Cast", "Identity", "Expand", "Pad"}
_STEPS = _GROWING | _MEANS | _ARITHMETIC | _ELEMENTWISE | _MOVING


def _grows(node: ir.Node) -> bool:
    is_square = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
    return is_square or node.op_type in _GROWING


def _from_statistics(steps: dict[ir.Node, list[ir.Value]]) -> set[ir.Node]:
    """From each power or sum to the node that scales features by it, and the affine part after."""
    found: set[ir.Node] = set()
    statistics: set[ir.Value] = set()
    for node, operands in steps.items():
        if _grows(node) or not statistics.isdisjoint(operands):
            found.add(node)
            normalises = node.op_type in _SCALING and not statistics.issuperset(operands)
            if _grows(node) or not normalises:
                statistics.update(node.outputs)
        elif node.op_type in _ARITHMETIC and all(v.producer() in found for v in operands):
            found.add(node)
    return found


def _from_means(steps: dict[ir.Node, list[ir.Value]]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node, operands in steps.items():
        if node.op_type in _MEANS or any(value.producer() in found for value in operands):
            found.add(node)
    return found


def find_norms(graph: ir.Graph, data: Set[ir.Value]) -> set[ir.Node]:
    """`data` are the values that depend on the inputs."""
    # The nodes that may be part of a norm, in order, each with the data that it reads.
    steps = {
        node: operands
        for node in graph
        if node.op_type in _STEPS and (operands := [v for v in float_inputs(node) if v in data])
    }
    found, after_a_mean = _from_statistics(steps), _from_means(steps)
    for node in reversed(steps):  # the centring, which comes before the square
        if node in after_a_mean and not found.isdisjoint(node.outputs[0].consumers()):
            found.add(node)
    return found
