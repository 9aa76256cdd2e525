"""Joins a pooling and the Q/DQ nodes around it into our node for eight bits, or parts them."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from roideploy._core.native import DOMAIN, PLUGIN_ATTRIBUTES
from roideploy_export._graph.nodes import make_node, present_inputs, remove_if_unused
from roideploy_export._graph.rewrite import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Rewrite
from roideploy_export._graph.roles import RESHAPING, SHAPE_ONLY

_FLOAT, _QUANTIZED = "MultiScaleRoIAlign", "QuantizedMultiScaleRoIAlign"


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {name: a.value for name, a in node.attributes.items() if name not in PLUGIN_ATTRIBUTES}


class Pyramid(NamedTuple):
    rois: ir.Value
    levels: list[ir.Value]
    attributes: dict[str, Any]


def as_pyramid(node: ir.Node) -> Pyramid | None:
    """The arguments with which MultiScaleRoIAlign computes the same, if it can."""
    if node.domain != DOMAIN:
        return None
    inputs, attributes = present_inputs(node), _attributes(node)
    if node.op_type == _FLOAT:
        return Pyramid(inputs[0], inputs[1:], attributes)
    if node.op_type != "RoIAlign" or attributes.pop("mode", "avg") != "avg":
        return None
    scales = [attributes.pop("spatial_scale", 1.0)]
    return Pyramid(inputs[1], inputs[:1], attributes | {"spatial_scales": scales})


def _grid(node: ir.Node | None, op: str) -> tuple[float, int] | None:
    """The scale and the zero point, if it is such a node for unsigned bytes."""
    if node is None or node.op_type != op or len(node.inputs) < 3:
        return None
    scale, zero = (value.const_value if value else None for value in node.inputs[1:])
    if scale is None or zero is None or zero.dtype != ir.DataType.UINT8 or scale.size != 1:
        return None
    return scale.numpy().item(), zero.numpy().item()


def _up_to_quantizer(pooling: ir.Node) -> list[ir.Node]:
    """The nodes that alone read its values in turn, for as long as they only move those."""
    chain = [pooling]
    while chain[-1] is pooling or chain[-1].op_type in RESHAPING:
        value = chain[-1].outputs[0]
        readers = [node for node in value.consumers() if node.op_type not in SHAPE_ONLY]
        if len(readers) != 1 or value.is_graph_output():
            break
        chain += readers
    return chain


def join_poolings(graph: ir.Graph) -> None:
    """ONNX Runtime cancels the transposes against those around its own integer layers."""
    for node in list(graph):
        if not (pyramid := as_pyramid(node)):
            continue
        rois, levels, attributes = pyramid
        *moves, quantizer = _up_to_quantizer(node)
        sources = [source for level in levels if (source := level.producer())]
        grids = [grid for source in sources if (grid := _grid(source, "DequantizeLinear"))]
        if len(grids) < len(levels) or not (output := _grid(quantizer, "QuantizeLinear")):
            continue
        attributes["level_scales"], attributes["level_zero_points"] = zip(*grids, strict=True)
        attributes["output_scale"], attributes["output_zero_point"] = output
        for move in moves:
            move.outputs[0].dtype = ir.DataType.UINT8
        quantizer.outputs[0].replace_all_uses_with(moves[-1].outputs[0])
        remove_if_unused(quantizer.outputs[0])
        op = Rewrite(node)
        maps = [op("Transpose", source.inputs[0], perm=TO_CHANNELS_LAST) for source in sources]
        pooled = op.add(make_node(_QUANTIZED, [rois, *maps], attributes))
        op.finish(op("Transpose", pooled, perm=TO_CHANNELS_FIRST))


def part_poolings(graph: ir.Graph) -> None:
    for node in [node for node in graph if (node.domain, node.op_type) == (DOMAIN, _QUANTIZED)]:
        rois, *levels = present_inputs(node)
        attributes, op = _attributes(node), Rewrite(node)
        grids = zip(
            attributes.pop("level_scales"), attributes.pop("level_zero_points"), strict=True
        )
        maps = [
            op(
                "DequantizeLinear",
                op("Transpose", level, perm=TO_CHANNELS_FIRST),
                np.array(scale, np.float32),
                np.array(zero, np.uint8),
            )
            for level, (scale, zero) in zip(levels, grids, strict=True)
        ]
        scale, zero = attributes.pop("output_scale"), attributes.pop("output_zero_point")
        pooled = op.add(make_node(_FLOAT, [rois, *maps], attributes))
        for value in (*maps, pooled):
            value.dtype = ir.DataType.FLOAT
        grid = np.array(scale, np.float32), np.array(zero, np.uint8)
        op.finish(op("Transpose", op("QuantizeLinear", pooled, *grid), perm=TO_CHANNELS_LAST))
