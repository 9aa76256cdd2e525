"""Decides which nodes of a half-precision graph stay float32, and why."""

import enum
from collections import Counter
from collections.abc import Iterable, Mapping

import onnx
import onnx_ir as ir

from roideploy._core.native import DOMAIN, Role
from roideploy_export._graph.nodes import works_on_tensors
from roideploy_export._graph.roles import SHAPE_ONLY
from roideploy_export._passes.half import limits
from roideploy_export._passes.half.boxes import Boxes, role_of
from roideploy_export._passes.half.norms import find_norms
from roideploy_export._passes.half.values import find_data, float_inputs, is_float


class Cause(enum.Enum):
    """A node with several is counted under the first."""

    BOXES = "boxes"
    NORM = "norms, powers and sums"
    LARGE = "values near float16's limit"
    SMALL = "values that vanish in float16"
    CONSTANT = "constants that float16 cannot hold"
    OPERATOR = "operators without float16"


# These concern only the node's own work. The others also make float32 what it reads and gives.
_LOCAL = (Cause.NORM, Cause.LARGE, Cause.SMALL)


def _nodes_at(values: Iterable[ir.Value]) -> set[ir.Node]:
    """Those that give or read them."""
    nodes = (node for value in values for node in (value.producer(), *value.consumers()))
    return {node for node in nodes if node is not None and node.op_type not in SHAPE_ONLY}


class Precision:
    def __init__(self, model: ir.Model, magnitudes: Mapping[ir.Value, float]) -> None:
        """`magnitudes` are the greatest that each value was seen to have."""
        self._graph = graph = model.graph
        self._opsets = model.opset_imports
        self._data, self._boxes = find_data(model), Boxes(graph)
        large, small = limits.find_large(magnitudes), limits.find_vanishing(magnitudes)
        self._out_of_range = large | small
        found = {
            Cause.BOXES: self._boxes.nodes,
            Cause.NORM: find_norms(graph, self._data),
            Cause.LARGE: _nodes_at(large),
            Cause.SMALL: _nodes_at(small).union(filter(limits.has_vanishing_weights, graph)),
            Cause.CONSTANT: set(filter(self._has_unfit_constant, graph)),
            Cause.OPERATOR: {node for node in graph if not self._runs_in_half(node)},
        }
        self._causes: dict[ir.Node, Cause] = {}
        for cause, nodes in found.items():
            for node in nodes:
                self._causes.setdefault(node, cause)
        for node in reversed(graph):
            if node not in self._causes and (inherited := self._cause_of_users(node)):
                self._causes[node] = inherited

    def counts(self) -> dict[str, int]:
        """How many of the nodes that work on floats stay float32, by cause."""
        counts = Counter(
            cause
            for node, cause in self._causes.items()
            if any(map(is_float, (*node.inputs, *node.outputs)))
        )
        return {cause.value: counts[cause] for cause in Cause if counts[cause]}

    def stays_float32(self, node: ir.Node) -> bool:
        return node in self._causes or node.graph is not self._graph

    def needs_float32(self, node: ir.Node, index: int) -> bool:
        return self._cause_of_use(node, index) is not None

    def is_float32_outside(self, value: ir.Value) -> bool:
        """For an input or an output of the graph, whether its caller sees float32."""
        if (producer := value.producer()) is None:
            causes = [self._cause_of_use(*use) for use in value.uses()]
        else:
            causes = [self._causes.get(producer)]
        return value in self._out_of_range or any(c and c not in _LOCAL for c in causes)

    def _cause_of_use(self, node: ir.Node, index: int) -> Cause | None:
        if node.domain == DOMAIN and role_of(node, index) == Role.COORDINATES:
            return Cause.BOXES
        if self.stays_float32(node):
            return self._causes.get(node, Cause.OPERATOR)
        if node.domain == DOMAIN:
            return None
        schema = self._schema(node)
        if schema and "tensor(float16)" in schema.inputs[min(index, len(schema.inputs) - 1)].types:
            return None
        return Cause.OPERATOR

    def _cause_of_users(self, node: ir.Node) -> Cause | None:
        """What only feeds float32, such as the scales of a Resize, has no reason to be rounded."""
        if any(v in self._boxes.features or v.is_graph_output() for v in node.outputs):
            return None
        uses = [use for value in filter(is_float, node.outputs) for use in value.uses()]
        causes = [self._cause_of_use(*use) for use in uses]
        # Otherwise one norm would make float32 all the dense layers before it.
        if node.outputs[0] in self._data and any(cause in _LOCAL for cause in causes):
            return None
        return causes[0] if causes and all(causes) else None

    def _schema(self, node: ir.Node) -> onnx.defs.OpSchema | None:
        try:
            return onnx.defs.get_schema(node.op_type, self._opsets.get(node.domain, 1), node.domain)
        except onnx.defs.SchemaError:
            return None

    @staticmethod
    def _has_unfit_constant(node: ir.Node) -> bool:
        values = (*float_inputs(node), *node.outputs)
        return node.domain != DOMAIN and any(map(limits.is_unfit_constant, values))

    def _runs_in_half(self, node: ir.Node) -> bool:
        if node.domain == DOMAIN:
            return True
        schema = self._schema(node)
        return (
            schema is not None
            and works_on_tensors(node)
            and (not is_float(node.outputs[0]) or "tensor(float16)" in schema.outputs[0].types)
        )
