"""Decides which nodes of a graph run in int8.

A *layer* is a convolution or a product with constant weights. Boxes, scores and a graph's other
results keep float32, with all that computes them, back to the last layer. The other layers run in
int8. On a CPU, so do the simple nodes between them. TensorRT fuses those by itself.
"""

import fnmatch
from collections.abc import Collection, Sequence

import onnx_ir as ir

from roideploy_export._graph.roles import (
    RESHAPING,
    SHAPE_ONLY,
    feature_inputs,
    is_class_product,
    is_layer,
    is_pooling,
    sources,
)

# These have integer kernels in ONNX Runtime.
_MOVING = (*RESHAPING, "Gather", "MaxPool", "Resize")
_ARITHMETIC = ("Add", "Concat", "GlobalAveragePool", "HardSigmoid", "LeakyRelu", "Mul", "Sigmoid")
CLAMPS = ("Clip", "Relu")  # whose work the range of the node before them does


def data_inputs(node: ir.Node) -> list[ir.Value]:
    """Without weights, shapes and bounds."""
    return list(filter(None, node.inputs if node.op_type in _ARITHMETIC else node.inputs[:1]))


def last_layers(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Node]:
    """Those from which a result, a box or an offset is computed with no further layer."""
    pending = list(graph.outputs)
    for node in graph:
        if features := feature_inputs(node):
            pending += (value for value in node.inputs if value and value not in features)
        elif node.op_type == "NonMaxSuppression":
            pending += filter(None, node.inputs)
    ends, seen = {*layers, *filter(is_class_product, graph)}, set[ir.Node]()
    while pending:
        before = pending.pop().producer()
        if before and before not in seen and before.op_type not in SHAPE_ONLY:
            seen.add(before)
            if before not in ends:
                pending += sources(before)
    return seen & ends


def _before_reshaping(value: ir.Value) -> ir.Value:
    while (node := value.producer()) and node.op_type in RESHAPING:
        value = data_inputs(node)[0]
    return value


def _is_one_cell(value: ir.Value) -> bool:
    """As in a squeeze-and-excitation block, which costs nothing and is easily spoilt."""
    return value.shape is not None and len(value.shape) == 4 and list(value.shape[2:]) == [1, 1]


def _is_product_of_cells(layer: ir.Node) -> bool:
    """As `IntegerFormsPass` writes a last convolution."""
    rows = data_inputs(layer)[0].producer()
    maps = data_inputs(rows)[0].producer() if rows and rows.op_type == "Reshape" else None
    return layer.op_type == "Gemm" and maps is not None and maps.op_type == "Transpose"


def _is_grouped(layer: ir.Node) -> bool:
    return bool(layer.attributes.get_int("group", 1) > 1)


def _mobile_stem(layers: Sequence[ir.Node]) -> Sequence[ir.Node]:
    """A first convolution, a depthwise one and the one that mixes its channels, or nothing.

    Those few channels have very different ranges, and all later layers amplify their rounding.
    """
    weights = layers[1].inputs[1] if len(layers) > 3 and _is_grouped(layers[1]) else None
    return layers[:3] if weights and weights.shape and weights.shape[1] == 1 else ()


def _clips_around_zero(clip: ir.Node) -> bool:
    """A range always has 0 in it."""
    bounds = [(sign, value) for sign, value in zip((-1, 1), clip.inputs[1:], strict=False) if value]
    return all(
        v.const_value is not None and sign * v.const_value.numpy() >= 0 for sign, v in bounds
    )


def _can_follow(node: ir.Node, in_int8: Collection[ir.Value]) -> bool:
    if node.domain or node.op_type not in (*_MOVING, *_ARITHMETIC, *CLAMPS) or node.outputs[1:]:
        return False
    if node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") != "nearest":
        return False
    if node.op_type == "Clip" and not _clips_around_zero(node):
        return False
    if node.op_type == "HardSigmoid" and any(a.value <= 0 for a in node.attributes.values()):
        return False
    others = [value for value in data_inputs(node) if value not in in_int8]
    is_gated = node.op_type == "Mul" and len(others) == 1 and _is_one_cell(others[0])
    return not others or is_gated


def _matches(layer: ir.Node, pattern: str) -> bool:
    names = [layer.name or "", *(value.name or "" for value in layer.inputs[1:2] if value)]
    names += [name.replace("/", ".") for name in names]  # as PyTorch spells a module's
    return any(pattern in name or fnmatch.fnmatchcase(name, pattern) for name in names)


class Plan:
    """`layers` and `between` take int8. `keep` has patterns of the names of layers that do not.

    `untouched` names the nodes that only look like a network's, such as those that resize a photo.
    """

    def __init__(
        self, model: ir.Model, for_cpu: bool, keep: Sequence[str], untouched: Collection[str]
    ) -> None:
        self._graph, self.for_cpu, self._untouched = model.graph, for_cpu, untouched
        self._left_out = {node for node in self._graph if node.name in untouched}
        self.all_layers = [n for n in self._graph if is_layer(n) and n not in self._left_out]
        for pattern in keep:
            if not (kept := [node for node in self.all_layers if _matches(node, pattern)]):
                example = f", such as {self.all_layers[0].name}" if self.all_layers else ""
                raise ValueError(f"{pattern!r} matches the name of no layer{example}")
            self._left_out.update(kept)
        self._left_out.update(_mobile_stem(self.all_layers))
        self.last = last_layers(self._graph, set(self.all_layers))
        # ONNX Runtime has no integer kernel for a transposed convolution.
        self.leave_out(
            [
                node
                for node in self.all_layers
                if _is_one_cell(data_inputs(node)[0])
                or (node.op_type == "ConvTranspose" and (for_cpu or _is_grouped(node)))
            ]
        )

    def for_copy(self, model: ir.Model, in_float32: Collection[str]) -> "Plan":
        """The same plan for a clone of its model, without the layers of those names."""
        plan = Plan(model, self.for_cpu, (), self._untouched)
        names = {*in_float32, *(node.name for node in self._left_out)}
        plan.leave_out([node for node in model.graph if node.name in names])
        return plan

    def leave_out(self, nodes: Collection[ir.Node]) -> None:
        self._left_out.update(nodes)
        chosen = set(self.all_layers) - self._left_out
        self.layers, self.between = chosen - self.last, set[ir.Node]()
        self._skips: dict[ir.Node, ir.Value] = {}
        if self.for_cpu:
            self._follow_layers(chosen)
        else:
            self._find_skips()

    def _follow_layers(self, chosen: set[ir.Node]) -> None:
        in_int8: set[ir.Value] = set()
        for node in self._graph:
            if node in self.layers or (node not in self._left_out and _can_follow(node, in_int8)):
                in_int8.add(node.outputs[0])
        # Such a product sums exactly and gives float32, so a large map need not become float32.
        self.layers |= {n for n in chosen if _is_product_of_cells(n) and n.inputs[0] in in_int8}
        for node in reversed(self._graph):
            if node in self.layers or node.outputs[0] not in in_int8:
                continue
            users = node.outputs[0].consumers()
            is_wanted = any(u in self.layers or u in self.between or is_pooling(u) for u in users)
            # These leave a narrower range, or fewer values, for whatever follows.
            if is_wanted or node.op_type in (*CLAMPS, "GlobalAveragePool"):
                self.between.add(node)

    def _find_skips(self) -> None:
        """TensorRT fuses an addition into a layer if only its other input is int8."""
        for node in self._graph:
            addends = data_inputs(node) if node.op_type == "Add" else []
            if node in self._left_out or any(v.const_value is not None for v in addends):
                continue
            for main, skip in zip(addends, reversed(addends), strict=True):
                layer = main.producer()
                if layer in self.layers and layer.op_type == "Conv" and len(main.uses()) == 1:
                    self._skips.setdefault(node, skip)
                    self.between.add(node)

    def nodes(self) -> list[ir.Node]:
        return [node for node in self._graph if node in self.layers or node in self.between]

    def takes_int8(self, node: ir.Node, index: int) -> bool:
        if node in self._skips:
            return node.inputs[index] is self._skips[node]
        return node in self.layers or node in self.between

    def gives_int8(self, node: ir.Node) -> bool:
        is_inner = node in self.between or (node in self.layers and node not in self.last)
        return self.for_cpu and is_inner

    def measured_values(self) -> dict[ir.Value, ir.Value]:
        """For each value that needs a range, the one whose range it takes."""
        measured: dict[ir.Value, ir.Value] = {}
        for node in reversed(self.nodes()):
            result = measured.setdefault(node.outputs[0], node.outputs[0])
            for value in data_inputs(node):
                is_clamped = node.op_type in CLAMPS and len(value.uses()) == 1
                if value.const_value is None:
                    measured[value] = result if is_clamped else value
        return {value: _before_reshaping(source) for value, source in measured.items()}
