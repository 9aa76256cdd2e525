"""What a node does in a detector, whether it is ours or a standard one."""

from collections.abc import Iterator

import onnx_ir as ir

from roideploy._core import native
from roideploy._core.native import DOMAIN, Role
from roideploy_export._graph.nodes import subgraphs

_STANDARD_SAMPLERS = ("RoiAlign", "MaxRoiPool", "CropAndResize", "GridSample", "DeformConv")
_ENDS = ("PrepareImages", "FindKeypoints")  # which lie outside the network
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
RESHAPING = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
SHAPE_ONLY = ("Shape", "Size")


def nodes_within(node: ir.Node) -> Iterator[ir.Node]:
    """Itself, and those of its subgraphs."""
    yield node
    for graph in subgraphs(node):
        yield from ir.traversal.RecursiveGraphIterator(graph)


def sources(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and the values beside it that its subgraphs read."""
    read = (value for inner in nodes_within(node) for value in inner.inputs if value)
    return [value for value in read if value.graph is node.graph]


def feature_inputs(node: ir.Node) -> list[ir.Value]:
    """The maps that it samples at boxes or offsets, if it is such a node."""
    if node.domain == DOMAIN and node.op_type not in _ENDS:
        operator, maps = native.all_operators()[node.op_type], (Role.FEATURES, Role.QUANTIZED)
        if not operator.takes_maps:
            return []
        return [v for n, v in enumerate(node.inputs) if v and operator.input_at(n).role in maps]
    return list(filter(None, node.inputs[:1])) if node.op_type in _STANDARD_SAMPLERS else []


def is_pooling(node: ir.Node) -> bool:
    return bool(feature_inputs(node)) and node.op_type not in ("DeformIm2Col", "DeformConv")


def is_class_product(node: ir.Node) -> bool:
    """A mask head's last layer, where each row takes the weights of its own class."""
    chosen = node.inputs[0].producer() if node.op_type == "MatMul" and node.inputs[0] else None
    return chosen is not None and chosen.op_type == "Gather" and is_weight(chosen.inputs[0])


def is_weight(value: ir.Value | None) -> bool:
    """A constant, as it is or in another type or shape."""
    while value and (node := value.producer()) and node.op_type in ("Cast", "Reshape"):
        value = node.inputs[0]
    return value is not None and value.const_value is not None


def is_layer(node: ir.Node) -> bool:
    """A convolution or a product with constant float32 weights."""
    if node.domain or node.op_type not in LAYERS:
        return False
    data, weights = node.inputs[:2]
    if data is None or weights is None or weights.const_value is None:
        return False
    is_matrix = node.op_type != "MatMul" or len(weights.const_value.shape) == 2
    return is_matrix and data.const_value is None and weights.dtype == ir.DataType.FLOAT
