"""Rewrites the nodes that have no fast integer kernel in ONNX Runtime as equal ones that have."""

from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.arrays import Array
from roideploy_export._graph.nodes import attribute_values, remove_if_unused
from roideploy_export._graph.rewrite import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Rewrite,
    add_constant,
)
from roideploy_export._graph.roles import is_layer
from roideploy_export._passes.int8.plan import last_layers
from roideploy_export._passes.quantized_pooling import as_pyramid


def _constants(layer: ir.Node, channels_axis: int) -> tuple[Array, Array] | None:
    """The weights and the bias of a convolution in two dimensions, with no groups or padding."""
    given = [value.const_value for value in layer.inputs[1:] if value]
    attributes = layer.attributes
    is_plain = (
        attributes.get_int("group", 1) == 1
        and not any(attributes.get_ints("pads", ()))
        and not any(attributes.get_ints("output_padding", ()))
        and set(attributes.get_ints("dilations", (1,))) == {1}
        and attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
        and "output_shape" not in attributes
    )
    arrays = [tensor.numpy() for tensor in given if tensor is not None]
    if not is_plain or len(arrays) < len(given) or arrays[0].ndim != 4:
        return None
    weights, *bias = arrays
    return weights, bias[0] if bias else np.zeros(weights.shape[channels_axis], np.float32)


def _strides(layer: ir.Node) -> tuple[int, ...]:
    return tuple(layer.attributes.get_ints("strides", (1, 1)))


def _sides(maps: ir.Value, op: Rewrite) -> ir.Value:
    sides = list(maps.shape or ())[2:]
    if sides and all(isinstance(side, int) for side in sides):
        return op("Identity", np.array(sides))
    return op("Gather", op("Shape", maps), np.array([2, 3]))


def _channels(value: ir.Value | None) -> int | None:
    shape = value.shape if value else None
    channels = shape[1] if shape is not None and len(shape) == 4 else None
    return channels if isinstance(channels, int) else None


def _as_product(layer: ir.Node, source: ir.Value, op: Rewrite) -> ir.Value | None:
    """Only a product can take int8 and give float32."""
    constants = _constants(layer, 0)
    if constants is None or constants[0].shape[2:] != (1, 1) or _strides(layer) != (1, 1):
        return None
    weights, bias = constants
    outputs, inputs = weights.shape[:2]
    rows = op("Reshape", op("Transpose", source, perm=TO_CHANNELS_LAST), np.array([-1, inputs]))
    shape = op("Concat", np.array([-1]), _sides(source, op), np.array([outputs]), axis=0)
    product = op("Gemm", rows, weights[..., 0, 0], bias, transB=1)
    return op("Transpose", op("Reshape", product, shape), perm=TO_CHANNELS_FIRST)


def _as_convolution(layer: ir.Node, source: ir.Value, op: Rewrite) -> ir.Value | None:
    """A transposed one whose taps do not overlap gives each cell a block of cells."""
    constants, shape = _constants(layer, 1), source.shape
    if constants is None or constants[0].shape[2:] != _strides(layer) or shape is None:
        return None
    height, width = shape[2:]
    if not (isinstance(height, int) and isinstance(width, int)):
        return None
    weights, bias = constants
    inputs, outputs, down, across = weights.shape
    by_tap = weights.transpose(2, 3, 1, 0).reshape(-1, inputs, 1, 1)
    blocks = op("Conv", source, by_tap, np.tile(bias, down * across), kernel_shape=[1, 1])
    users = layer.outputs[0].consumers()
    # A ReLU goes before the moves, where it narrows the convolution's own range.
    if [user.op_type for user in users] == ["Relu"] and not layer.outputs[0].is_graph_output():
        blocks, users[0].op_type = op("Relu", blocks), "Identity"
    rows = op(
        "Reshape",
        op("Transpose", blocks, perm=TO_CHANNELS_LAST),
        np.array([-1, width, down, across * outputs]),
    )
    cells = op(
        "Reshape",
        op("Transpose", rows, perm=[0, 2, 1, 3]),
        np.array([-1, height * down, width * across, outputs]),
    )
    return op("Transpose", cells, perm=TO_CHANNELS_FIRST)


def _as_gather(resize: ir.Node, source: ir.Value, op: Rewrite) -> ir.Value | None:
    """A pyramid's upsampling then copies whole cells, and resizes only their numbers."""
    channels, users = _channels(source), resize.outputs[0].consumers()
    addends = [value for user in users if user.op_type == "Add" for value in user.inputs]
    is_nearest = resize.attributes.get_string("mode", "nearest") == "nearest"
    attributes = attribute_values(resize)
    if (
        not (is_nearest and channels and channels in map(_channels, addends))
        or attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        or "axes" in attributes
    ):
        return None
    _, _, scales, sizes = (*resize.inputs, None)[:4]
    one_plane = np.array([1, 1])
    sides = _sides(source, op)
    numbers = op("Range", np.array(0), op("ReduceProd", sides, keepdims=0), np.array(1))
    plane = op("Reshape", numbers, op("Concat", one_plane, sides, axis=0))
    if sizes:
        sizes = op("Concat", one_plane, op("Gather", sizes, np.array([2, 3])), axis=0)
    plane = op("Cast", plane, to=ir.DataType.INT32)
    nearest = op("Resize", plane, None, None if sizes else scales, sizes, **attributes)
    cells = op(
        "Reshape", op("Transpose", source, perm=TO_CHANNELS_LAST), np.array([0, -1, channels])
    )
    copied = op("Gather", cells, op("Squeeze", nearest, np.array([0, 1])), axis=1)
    return op("Transpose", copied, perm=TO_CHANNELS_FIRST)


def _read_channels_last(layer: ir.Node) -> None:
    """A dense layer on pooled boxes gets its columns in the integer pooling's order."""
    rows, weights = layer.inputs[:2]
    flatten = rows.producer() if rows else None
    pooled = flatten.inputs[0] if flatten and flatten.op_type in ("Flatten", "Reshape") else None
    pooling = pooled.producer() if pooled else None
    if not (rows and weights and flatten and pooling and (pyramid := as_pyramid(pooling))):
        return
    assert weights.const_value is not None
    is_by_output = bool(layer.attributes.get_int("transB", 0))
    matrix = weights.const_value.numpy() if is_by_output else weights.const_value.numpy().T
    channels = _channels(pyramid.levels[0])
    bins = pyramid.attributes["output_height"] * pyramid.attributes["output_width"]
    if not channels or matrix.shape[1] != channels * bins or layer.attributes.get_int("transA", 0):
        return
    if layer.op_type != "Gemm" and (rows.shape is None or len(rows.shape) != 2):
        return
    matrix = matrix.reshape(-1, channels, bins).transpose(0, 2, 1).reshape(matrix.shape)
    op = Rewrite(layer)
    cells = op("Transpose", pooled, perm=TO_CHANNELS_LAST)
    flat = op("Reshape", cells, np.array([-1, channels * bins]))
    op.prepend()
    layer.replace_input_with(0, flat)
    reordered = add_constant(layer, matrix if is_by_output else matrix.T, "weights")
    layer.replace_input_with(1, reordered)
    name = weights.name
    for value in (rows, weights):
        remove_if_unused(value)
    if not weights.uses():  # `keep` finds a layer by this name too
        reordered.name = name


Form = Callable[[ir.Node, ir.Value, Rewrite], ir.Value | None]


class IntegerFormsPass(ir.passes.InPlacePass):
    def __init__(self, untouched: Collection[str]) -> None:
        self._untouched = untouched

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        nodes = [node for node in model.graph if node.name not in self._untouched]
        last = last_layers(model.graph, set(filter(is_layer, nodes)))
        for node in nodes:
            form: Form | None = None
            if node.op_type == "Conv" and node in last:
                form = _as_product
            elif node.op_type == "ConvTranspose" and is_layer(node) and node not in last:
                form = _as_convolution
            elif node.op_type == "Resize":
                form = _as_gather
            rewrite, source = Rewrite(node), next(iter(node.inputs), None)
            if form and source and not node.domain and (result := form(node, source, rewrite)):
                rewrite.finish(result)
            elif node.op_type in ("Gemm", "MatMul") and is_layer(node) and node not in last:
                _read_channels_last(node)
        passes.IdentityEliminationPass()(model)
        passes.NameFixPass()(model)
        passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)
        return ir.passes.PassResult(model, modified=True)
