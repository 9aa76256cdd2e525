"""Other projects' nodes, and the node of ours that computes the same."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from roideploy._core.convolution import Convolution
from roideploy._core.levels import level_threshold
from roideploy._core.native import DOMAIN
from roideploy_export._graph.convolution import Operands
from roideploy_export._graph.nodes import attribute_values, present_inputs


class UnequalError(Exception):
    """Says why a node must stay as it is."""


@dataclass(frozen=True)
class Equal:
    op: str
    inputs: Sequence[ir.Value]
    attributes: dict[str, Any]
    indices: ir.Value | None = None  # to be put before the boxes, as their first column
    has_heads: bool = False  # the result is [B,Q,heads,D], which our attention joins


@dataclass(frozen=True)
class EqualConvolution:
    """It becomes several nodes, of which ours only sample."""

    convolution: Convolution
    operands: Operands[ir.Value]


Rule = Callable[[ir.Node, int], Equal | EqualConvolution]

ATTENTION = "MultiScaleDeformableAttention"
_SIZE = ("output_height", "output_width")
_PYRAMID = (*_SIZE, "sampling_ratio", "finest_scale", "featmap_strides")


def _inputs(node: ir.Node, least: int) -> list[ir.Value]:
    values = present_inputs(node)
    if len(values) < least or len(node.outputs) != 1:
        raise UnequalError("it has other inputs or outputs than this operator should")
    return values


def _read(node: ir.Node, *required: str, **defaults: Any) -> dict[str, Any]:
    if unknown := sorted(node.attributes.keys() - {*required, *defaults}):
        raise UnequalError(f"it has the attribute {unknown[0]}, whose meaning is unknown")
    if missing := [name for name in required if name not in node.attributes]:
        raise UnequalError(f"it lacks the attribute {missing[0]}")
    return defaults | attribute_values(node)


def roi_align(node: ir.Node, opset: int) -> Equal:
    features, boxes, indices = _inputs(node, 3)[:3]
    given = _read(
        node,
        **dict.fromkeys(_SIZE, 1),
        sampling_ratio=0,
        spatial_scale=1.0,
        mode="avg",
        coordinate_transformation_mode="half_pixel" if opset >= 16 else "output_half_pixel",
    )
    if given["mode"] != "avg":
        raise UnequalError(
            "ONNX's max mode takes the greatest weighted corner, not the greatest sample"
        )
    mode = given.pop("coordinate_transformation_mode")
    if mode not in ("half_pixel", "output_half_pixel"):
        raise UnequalError(f"its coordinate_transformation_mode is {mode!r}")
    return Equal("RoIAlign", [features, boxes], given | {"aligned": mode == "half_pixel"}, indices)


def _max_roi_pool(node: ir.Node, _opset: int) -> Equal:
    given = _read(node, "pooled_shape", spatial_scale=1.0)
    size = dict(zip(_SIZE, given.pop("pooled_shape"), strict=True))
    return Equal("RoIPool", _inputs(node, 2), given | size)


def _crop_and_resize(node: ir.Node, _opset: int) -> Equal:
    *inputs, size = _inputs(node, 4)
    constant = None if size.is_graph_input() else ir.convenience.get_const_tensor(size)
    if constant is None:
        raise UnequalError("its crop size is not a constant")
    given = _read(node, mode="bilinear", extrapolation_value=0.0)
    return Equal(
        "CropAndResize", inputs, given | dict(zip(_SIZE, constant.numpy().tolist(), strict=True))
    )


def _mmcv_roi_align(node: ir.Node, _opset: int) -> Equal:
    given = _read(node, *_SIZE, "spatial_scale", "sampling_ratio", "aligned", mode="avg")
    return Equal("RoIAlign", _inputs(node, 2), given)


def _mmcv_deform_roi_pool(node: ir.Node, _opset: int) -> Equal:
    given = _read(node, "pooled_height", "pooled_width", "spatial_scale", "sampling_ratio", "gamma")
    given |= dict(zip(_SIZE, (given.pop("pooled_height"), given.pop("pooled_width")), strict=True))
    given["sampling_ratio"] = int(given["sampling_ratio"])  # which mmcv writes as a float
    if len(inputs := _inputs(node, 2)) > 2:
        return Equal("DeformRoIPool", inputs, given)
    del given["gamma"]
    return Equal("RoIAlign", inputs, given | {"aligned": 1})


def _mmcv_rotated(node: ir.Node, _opset: int) -> Equal:
    given = _read(node, *_SIZE, "spatial_scale", "sampling_ratio", "aligned", clockwise=0)
    return Equal("RoIAlignRotated", _inputs(node, 2), given)


def _caffe2_roi_align(node: ir.Node, _opset: int) -> Equal:
    features, rois = _inputs(node, 2)[:2]
    given = _read(
        node, order="NCHW", pooled_h=1, pooled_w=1, spatial_scale=1.0, sampling_ratio=-1, aligned=0
    )
    if given.pop("order") != "NCHW":
        raise UnequalError("its features are not NCHW")
    if rois.shape is not None and list(rois.shape)[-1:] == [4]:
        raise UnequalError("its boxes have no column for the image's index")
    given["sampling_ratio"] = max(given["sampling_ratio"], 0)
    size = dict(zip(_SIZE, (given.pop("pooled_h"), given.pop("pooled_w")), strict=True))
    return Equal("RoIAlign", [features, rois], given | size)


def _mmdeploy_pyramid(node: ir.Node, _opset: int) -> Equal:
    given = _read(node, *_PYRAMID, "pool_mode", aligned=1, roi_scale_factor=1.0)
    if given.pop("pool_mode") != 1:
        raise UnequalError("it takes maxima, and MultiScaleRoIAlign takes means")
    return _mmdeploy_levels("MultiScaleRoIAlign", node, given)


def _mmdeploy_rotated_pyramid(node: ir.Node, _opset: int) -> Equal:
    given = _read(node, *_PYRAMID, aligned=0, clockwise=0, roi_scale_factor=1.0)
    return _mmdeploy_levels("MultiScaleRoIAlignRotated", node, given)


def _mmdeploy_levels(op: str, node: ir.Node, given: dict[str, Any]) -> Equal:
    inputs = _inputs(node, 2)
    if given.pop("roi_scale_factor") not in (1, -1):
        raise UnequalError("it enlarges its boxes by roi_scale_factor")
    # Its exporter swaps the two sides, so only the output's declared shape can tell them apart.
    sides = [given[name] for name in _SIZE]
    declared = list(node.outputs[0].shape or ())[2:]
    if sides[0] != sides[1] and declared not in (sides, sides[::-1]):
        raise UnequalError("its output is not square, and mmdeploy swaps the height and the width")
    given |= dict(zip(_SIZE, sides[::-1] if declared == sides[::-1] else sides, strict=True))
    strides, finest = given.pop("featmap_strides")[: len(inputs) - 1], given.pop("finest_scale")
    if len(strides) < len(inputs) - 1 or min(*strides, finest) <= 0:
        raise UnequalError("it needs a positive finest_scale, and a positive stride for each level")
    given["spatial_scales"] = [1 / stride for stride in strides]
    given["level_areas"] = [
        level_threshold("mmdetection", n, finest, 0) for n in range(1, len(strides))
    ]
    return Equal(op, inputs, given)


def _convolution(
    operands: Operands[ir.Value], groups: int, *sides: Sequence[int]
) -> EqualConvolution:
    """`sides` are the stride, the pads and the dilation."""
    tensor = ir.convenience.get_const_tensor(operands.weight)
    shape = list((operands.weight.shape if tensor is None else tensor.shape) or [None])
    lengths = [length for length in shape if isinstance(length, int)]
    if lengths != shape:
        raise UnequalError("the shape of its weights is not known")
    if len(lengths) != 4:
        raise UnequalError("it is not two-dimensional")
    return EqualConvolution(Convolution(lengths[1] * groups, lengths, *sides), operands)


def _deform_conv(node: ir.Node, _opset: int) -> EqualConvolution:
    features, weight, offsets = _inputs(node, 3)[:3]
    bias, mask = [*node.inputs[3:], None, None][:2]
    # The shapes of the weights and of the offsets say the kernel's and the offset groups again.
    given = _read(
        node,
        strides=[1, 1],
        pads=[0] * 4,
        dilations=[1, 1],
        group=1,
        kernel_shape=0,
        offset_group=0,
    )
    sides = (given[name] for name in ("strides", "pads", "dilations"))
    return _convolution(Operands(features, offsets, mask, weight, bias), given["group"], *sides)


def _mmcv_deform_conv(node: ir.Node, _opset: int) -> EqualConvolution:
    modulated = "Modulated" in node.op_type
    features, offsets, *rest = _inputs(node, 4 if modulated else 3)
    mask = rest.pop(0) if modulated else None
    operands = Operands(features, offsets, mask, rest[0], rest[1] if len(rest) > 1 else None)
    names = ("stride", "padding", "dilation")
    given = _read(node, *names, "groups", "deform_groups", bias=0, im2col_step=0)
    stride, padding, dilation = (
        [given[name]] * 2 if isinstance(given[name], int) else list(given[name]) for name in names
    )
    if len(padding) == 4:  # mmdeploy writes each side's twice
        if padding[::2] != padding[1::2]:
            raise UnequalError(f"its padding is {padding}, which is not each side's twice")
        padding = padding[::2]
    return _convolution(operands, given["groups"], stride, padding * 2, dilation)


def _attention(node: ir.Node, has_heads: bool) -> Equal:
    value, sizes, starts, locations, weights = _inputs(node, 5)[:5]
    known = [ir.convenience.get_const_tensor(given) for given in (sizes, starts)]
    if known[0] is not None and known[1] is not None:
        cells = known[0].numpy().prod(-1)
        if known[1].numpy().tolist() != (cells.cumsum() - cells).tolist():
            raise UnequalError("by its level_start_index, the levels do not follow each other")
    if locations.shape is not None and locations.shape.rank() != 6:
        raise UnequalError("its fourth input is not the sampling locations")
    return Equal(ATTENTION, [value, sizes, locations, weights], {}, has_heads=has_heads)


def _mmdeploy_attention(node: ir.Node, _opset: int) -> Equal:
    _read(node, im2col_step=0)
    return _attention(node, has_heads=False)


def _tensorrt_attention(node: ir.Node, _opset: int) -> Equal:
    """The plugin keeps the heads apart, but a traced file may declare PyTorch's three axes."""
    _read(node, plugin_version="", plugin_namespace="", im2col_step=0)
    declared = node.outputs[0].shape
    return _attention(node, has_heads=declared is None or declared.rank() != 3)


def _never(reason: str) -> Rule:
    def refuse(_node: ir.Node, _opset: int) -> Equal:
        raise UnequalError(reason)

    return refuse


_RULES: dict[tuple[str, str], Rule] = {
    ("", "RoiAlign"): roi_align,
    ("", "MaxRoiPool"): _max_roi_pool,
    ("com.microsoft", "CropAndResize"): _crop_and_resize,
    ("org.pytorch._caffe2", "RoIAlign"): _caffe2_roi_align,
    ("mmcv", "MMCVRoiAlign"): _mmcv_roi_align,
    ("mmdeploy", "MMCVRoiAlign"): _mmcv_roi_align,
    ("mmcv", "MMCVRoIAlignRotated"): _mmcv_rotated,
    ("mmdeploy", "MMCVRoIAlignRotated"): _mmcv_rotated,
    ("mmdeploy", "MMCVMultiLevelRoiAlign"): _mmdeploy_pyramid,
    ("mmdeploy", "MMCVMultiLevelRotatedRoiAlign"): _mmdeploy_rotated_pyramid,
    ("", "DeformConv"): _deform_conv,
    ("mmcv", "MMCVDeformConv2d"): _mmcv_deform_conv,
    ("mmcv", "MMCVModulatedDeformConv2d"): _mmcv_deform_conv,
    ("mmdeploy", "MMCVDeformConv2d"): _mmcv_deform_conv,
    ("mmdeploy", "MMCVModulatedDeformConv2d"): _mmcv_deform_conv,
    ("mmdeploy", "MMCVMultiScaleDeformableAttention"): _mmdeploy_attention,
}
_IN_ANY_DOMAIN = {
    "MultiscaleDeformableAttnPlugin_TRT": _tensorrt_attention,
    "PyramidROIAlign_TRT": _never("it picks levels and places samples by other rules than ours"),
    "MMCVDeformRoIPool": _mmcv_deform_roi_pool,
}


def rule_for(node: ir.Node) -> Rule | None:
    """It takes the node and the graph's standard opset."""
    return _RULES.get((node.domain, node.op_type)) or _IN_ANY_DOMAIN.get(node.op_type)


def why_unknown(node: ir.Node) -> str | None:
    """For a node that has no rule, and is neither a standard one nor ours."""
    if node.domain == DOMAIN or onnx.defs.has(node.op_type, node.domain):
        return None
    if re.search("roi|crop_?and_?resize", node.op_type, re.IGNORECASE):
        return "roideploy does not know what this RoI operator computes"
    return "it is no standard operator, so the runtime must supply it"
