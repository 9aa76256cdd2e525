"""Finds the nodes that work on boxes.

float16 cannot hold a pixel coordinate. So boxes stay float32, with all that computes them, back to
the convolution or the last dense layer that turns features into offsets, and all that they feed.
The same goes for the locations of deformable attention.
"""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from roideploy._core import native
from roideploy._core.native import DOMAIN, Role
from roideploy_export._graph.roles import SHAPE_ONLY
from roideploy_export._passes.half.values import is_float

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_DENSE = ("Gemm", "MatMul")


def role_of(node: ir.Node, index: int) -> Role | None:
    return native.operators()[node.op_type].input_at(index).role if node.domain == DOMAIN else None


def _makes_features(node: ir.Node, layers: Sequence[str]) -> bool:
    if node.domain == DOMAIN:
        return native.operators()[node.op_type].output_role == Role.VALUES
    return node.op_type in layers


class Boxes:
    def __init__(self, graph: ir.Graph) -> None:
        self.nodes: set[ir.Node] = set()
        self._seen: set[ir.Value] = set()
        self._maps = {
            value
            for node in graph
            for index, value in enumerate(node.inputs)
            if value is not None and role_of(node, index) == Role.FEATURES
        }
        # A transformer mixes positions into its features, and has no convolution that ends that.
        has_attention = any(node.op_type == "MultiScaleDeformableAttention" for node in graph)
        self._layers = (*_CONVOLUTIONS, *_DENSE) if has_attention else _CONVOLUTIONS
        # The values that are computed from feature maps and constants alone.
        self.features = set(self._maps)
        self._constants = set(graph.initializers.values())
        for node in graph:
            self._classify(node)
        for node in ir.traversal.RecursiveGraphIterator(graph):
            for index, value in enumerate(node.inputs):
                stock = (node.op_type, index) == ("NonMaxSuppression", 0)
                if value is not None and (stock or role_of(node, index) == Role.COORDINATES):
                    self._spread(value)
        for value in graph.outputs:
            if is_float(value) and "box" in str(value.name).lower():
                self._spread(value)

    def _classify(self, node: ir.Node) -> None:
        inputs = [v for v in node.inputs if v is not None and v not in self._constants]
        floats = [value for value in inputs if is_float(value)]
        if not inputs:
            self._constants.update(node.outputs)
        elif _makes_features(node, self._layers) or (floats and self.features.issuperset(floats)):
            self.features.update(node.outputs)

    def _neighbours(self, value: ir.Value) -> Iterator[ir.Node]:
        """The nodes that must be float32 if this value is."""
        if (producer := value.producer()) is not None:
            yield producer
        if is_float(value) and value not in self.features and value not in self._constants:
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
                self.nodes.add(node)
                pending += filter(is_float, node.outputs)
                if not (node.op_type in _DENSE and node.outputs[0] in self.features):
                    pending += (given for given in node.inputs if given is not None)
