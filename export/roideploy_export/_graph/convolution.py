"""Writes a deformable convolution as ONNX nodes: ours sample, and standard ones multiply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import onnx_ir as ir

from roideploy._core.convolution import Convolution, Part
from roideploy._core.native import DOMAIN
from roideploy_export._graph.nodes import make_node, node_operator, present_inputs

SAMPLER = "DeformIm2Col"

V = TypeVar("V")  # a value of whatever graph is written


@dataclass(frozen=True)
class Operands(Generic[V]):
    features: V
    offsets: V
    mask: V | None
    weight: V
    bias: V | None


@dataclass(frozen=True)
class Writer(Generic[V]):
    """Writes only nodes that mean the same in every opset from 9 on."""

    # Each adds a node, and returns its output. Attributes are keywords.
    standard: Callable[..., V]  # takes the node's type, and then its inputs
    sampler: Callable[..., V]  # takes the features, the offsets, and the mask or None
    integers: Callable[[list[int]], V]

    def convolution(self, convolution: Convolution, operands: Operands[V]) -> V:
        parts = convolution.parts()
        if convolution.groups > 1:
            outputs = [self._grouped(convolution, part, operands) for part in parts]
            return self.standard("Concat", *outputs, axis=1) if outputs[1:] else outputs[0]
        total = operands.bias
        for part in parts:
            product = self._dense(convolution, part, operands)
            total = product if total is None else self.standard("Add", product, total)
        return self.standard("Transpose", total, perm=[0, 3, 1, 2])

    def _sample(self, operands: Operands[V], attributes: dict[str, int]) -> V:
        return self.sampler(operands.features, operands.offsets, operands.mask, **attributes)

    def _gather(self, value: V, axis: int, wanted: range, length: int) -> V:
        if len(wanted) == length:
            return value
        return self.standard("Gather", value, self.integers(list(wanted)), axis=axis)

    def _dense(self, convolution: Convolution, part: Part, operands: Operands[V]) -> V:
        """Rows of samples times a constant matrix, which hosts pack once and can quantise."""
        weight = self._gather(operands.weight, 1, part.channels, convolution.channels)
        weight = self.standard("Transpose", weight, perm=[2, 3, 1, 0])
        matrix = self.standard("Reshape", weight, self.integers([-1, len(part.filters)]))
        rows = self._sample(operands, convolution.attributes(part, channels_last=True))
        return self.standard("MatMul", rows, matrix)

    def _grouped(self, convolution: Convolution, part: Part, operands: Operands[V]) -> V:
        weight, *bias = (
            self._gather(value, 0, part.filters, convolution.weight_shape[0])
            for value in (operands.weight, operands.bias)
            if value is not None
        )
        pointwise = self.standard("Reshape", weight, self.integers([len(part.filters), -1, 1, 1]))
        planes = self._sample(operands, convolution.attributes(part, channels_last=False))
        return self.standard(
            "Conv", planes, pointwise, *bias, group=part.groups, kernel_shape=[1, 1]
        )


def describe_samples(samples: ir.Value) -> ir.Value:
    """Gives our node's output its type and shape, which ONNX's inference needs for what follows."""
    node = samples.producer()
    assert node is not None
    inputs = present_inputs(node)
    if inputs[0].dtype is not None:
        samples.dtype = inputs[0].dtype
    shapes = [value.shape or [None] * 4 for value in inputs]
    samples.shape = ir.Shape(node_operator(node).output_shape([list(shape) for shape in shapes]))
    return samples


def convolution_nodes(
    convolution: Convolution, operands: Operands[ir.Value], prefix: str
) -> list[ir.Node]:
    """In order, and not yet in a graph. The last one gives the result."""
    nodes: list[ir.Node] = []

    def add(node: ir.Node) -> ir.Value:
        node.name = node.outputs[0].name = f"{prefix}/{DOMAIN}_{len(nodes)}"
        nodes.append(node)
        return node.outputs[0]

    def standard(op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return add(ir.node(op, inputs, attributes))

    def sampler(*inputs: ir.Value | None, **attributes: int) -> ir.Value:
        given = [value for value in inputs if value is not None]
        return describe_samples(add(make_node(SAMPLER, given, attributes)))

    def integers(values: list[int]) -> ir.Value:
        return standard("Constant", value=ir.tensor(np.array(values, np.int64)))

    Writer(standard, sampler, integers).convolution(convolution, operands)
    return nodes
