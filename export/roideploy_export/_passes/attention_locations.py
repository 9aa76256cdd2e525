"""Speeds up the arithmetic that gives deformable attention its locations.

It adds and scales by tensors that are the same for all the points of a level. A runtime on a CPU
broadcasts those two numbers at a time, which takes longer than the attention itself.
"""

import numpy as np
import onnx_ir as ir

from roideploy._core.native import DOMAIN
from roideploy_export._graph.nodes import present_inputs
from roideploy_export._graph.rewrite import Rewrite

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_RANK, _POINTS = 6, 4  # of [B,Q,heads,L,P,2]


def _points(value: ir.Value) -> int | None:
    length = value.shape[_POINTS] if value.shape and value.shape.rank() == _RANK else None
    return length if isinstance(length, int) else None


def _repeat_operands(value: ir.Value, repeated: dict[tuple[ir.Value, int], ir.Value]) -> None:
    node, points = value.producer(), _points(value) or 1
    if node is None or node.op_type not in _ARITHMETIC or points == 1:
        return
    for index, operand in enumerate(present_inputs(node)):
        if _points(operand) != 1:
            _repeat_operands(operand, repeated)
            continue
        if (operand, points) not in repeated:
            rewrite = Rewrite(node)
            repeated[operand, points] = rewrite("Expand", operand, np.array([points, 1]))
            rewrite.prepend()
        node.replace_input_with(index, repeated[operand, points])


def repeat_for_each_point(graph: ir.Graph) -> None:
    """Each such tensor is repeated once, for all the layers that share it."""
    repeated: dict[tuple[ir.Value, int], ir.Value] = {}
    for node in list(graph):
        if (node.domain, node.op_type) == (DOMAIN, "MultiScaleDeformableAttention"):
            _repeat_operands(present_inputs(node)[2], repeated)
    if repeated:
        graph.sort()
