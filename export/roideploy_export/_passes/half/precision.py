"""Decides which nodes of a half-precision graph stay float32.

float16 cannot hold a pixel coordinate. So boxes stay float32, with all that computes them, back to
the convolution or the last dense layer that turns features into offsets, and all that they feed.
"""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from roideploy._core import native
from roideploy._core.native import DOMAIN, Role
from roideploy_export._graph.roles import SHAPE_ONLY

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_DENSE = ("Gemm", "MatMul")


def is_float(value: ir.Value | None) -> bool:
    return (
        value is not None
        and isinstance(value.type, ir.TensorType)
        and value.dtype == ir.DataType.FLOAT
    )


def _role(node: ir.Node, index: int) -> Role | None:
    return native.operators()[node.op_type].input_at(index).role if node.domain == DOMAIN else None


def _makes_features(node: ir.Node) -> bool:
    if node.domain == DOMAIN:
        return native.operators()[node.op_type].output_role == Role.VALUES
    return node.op_type in _CONVOLUTIONS


def _fits_half(value: ir.Value) -> bool:
    """False for a constant that would overflow, or for an epsilon that would vanish."""
    tensor = ir.convenience.get_const_tensor(value) if is_float(value) else None
    if tensor is None:
        return True
    sizes = np.abs(tensor.numpy())
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    limits = np.finfo(np.float16)
    if not sizes.size:
        return True
    vanishes = sizes.size == 1 and sizes.max() < limits.tiny
    return bool(sizes.max() <= limits.max and not vanishes)


class Precision:
    def __init__(self, model: ir.Model) -> None:
        self._graph = model.graph
        self._opsets = model.opset_imports
        self._wide: set[ir.Node] = set()
        self._seen: set[ir.Value] = set()
        self._features = self._find_features()
        for node in ir.traversal.RecursiveGraphIterator(self._graph):
            for index, value in enumerate(node.inputs):
                stock = (node.op_type, index) == ("NonMaxSuppression", 0)
                if value is not None and (stock or _role(node, index) == Role.COORDINATES):
                    self._spread(value)
        for value in self._graph.outputs:
            if is_float(value) and "box" in str(value.name).lower():
                self._spread(value)
        for node in self._graph:
            if not self._runs_in_half(node):
                self._wide.add(node)
        # What only feeds float32, such as the scales of a Resize, has no reason to be rounded.
        for node in reversed(self._graph):
            uses = [use for value in filter(is_float, node.outputs) for use in value.uses()]
            kept = any(value in self._features or value.is_graph_output() for value in node.outputs)
            if uses and not kept and all(self.needs_float32(*use) for use in uses):
                self._wide.add(node)

    def stays_float32(self, node: ir.Node) -> bool:
        return node in self._wide or node.graph is not self._graph

    def needs_float32(self, node: ir.Node, index: int) -> bool:
        if self.stays_float32(node):
            return True
        if node.domain == DOMAIN:
            return _role(node, index) == Role.COORDINATES
        schema = self._schema(node)
        return (
            schema is None
            or "tensor(float16)" not in schema.inputs[min(index, len(schema.inputs) - 1)].types
        )

    def _schema(self, node: ir.Node) -> onnx.defs.OpSchema | None:
        try:
            return onnx.defs.get_schema(node.op_type, self._opsets.get(node.domain, 1), node.domain)
        except onnx.defs.SchemaError:
            return None

    def _runs_in_half(self, node: ir.Node) -> bool:
        if node.domain == DOMAIN:
            return True
        schema = self._schema(node)
        values = [
            value for value in (*node.inputs, *node.outputs) if value is not None and value.name
        ]
        return (
            schema is not None
            and all(isinstance(value.type, ir.TensorType) and _fits_half(value) for value in values)
            and not any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
            and (not is_float(node.outputs[0]) or "tensor(float16)" in schema.outputs[0].types)
        )

    def _find_features(self) -> set[ir.Value]:
        """The values that are computed from feature maps and constants alone."""
        features = {
            value
            for node in self._graph
            for index, value in enumerate(node.inputs)
            if value is not None and _role(node, index) == Role.FEATURES
        }
        self._maps = set(features)
        constants = set(self._graph.initializers.values())
        for node in self._graph:
            inputs = [
                value for value in node.inputs if value is not None and value not in constants
            ]
            floats = [value for value in inputs if is_float(value)]
            if not inputs:
                constants.update(node.outputs)
            elif _makes_features(node) or (floats and features.issuperset(floats)):
                features.update(node.outputs)
        self._constants = constants
        return features

    def _neighbours(self, value: ir.Value) -> Iterator[ir.Node]:
        """The nodes that must be float32 if this value is."""
        if (producer := value.producer()) is not None:
            yield producer
        if is_float(value) and value not in self._features and value not in self._constants:
            yield from value.consumers()

    def _spread(self, boxes: ir.Value) -> None:
        pending = [boxes]
        while pending:
            value = pending.pop()
            if value in self._seen or value in self._maps:
                continue
            self._seen.add(value)
            for node in self._neighbours(value):
                if node.domain == DOMAIN or node.op_type in (*_CONVOLUTIONS, *SHAPE_ONLY):
                    continue
                self._wide.add(node)
                pending += filter(is_float, node.outputs)
                if not (node.op_type in _DENSE and node.outputs[0] in self._features):
                    pending += (given for given in node.inputs if given is not None)
