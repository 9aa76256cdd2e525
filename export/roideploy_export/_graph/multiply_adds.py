"""Counts the multiply-adds of a detector's layers, as a host with fixed shapes runs them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._runtime.runner import cast_feeds
from roideploy_export._graph import stages
from roideploy_export._graph.roles import LAYERS, SHAPE_ONLY
from roideploy_export._graph.sessions import frugal_options, open_graph

_INT8_SHARE = 0.5  # tensor cores multiply int8 twice as fast as float16


class MultiplyAdds(NamedTuple):
    """For a photo. One in int8 counts for less."""

    total: float
    box_heads: float


def _run_every_row(graph: ir.Graph) -> None:
    for node in [node for node in graph if node.op_type == "LiveRows"]:
        count = ir.node("Shape", node.inputs, {"end": 1})
        zero = ir.tensor(np.zeros(1, np.int32))
        rows = ir.node("ConstantOfShape", count.outputs, {"value": zero})
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], [count, rows], node.outputs, rows.outputs
        )


def _box_heads(graph: ir.Graph) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in graph:
        name = str(node.outputs[0].name).removeprefix(stages.PREFIX)
        follows = any(value and value.producer() in found for value in node.inputs)
        is_end = name.startswith("detections.") or node.op_type in SHAPE_ONLY
        if name.startswith("proposals.") or (follows and not is_end):
            found.add(node)
    return found


def _count(
    layer: ir.Node, data: Sequence[int], weights: Sequence[int], result: Sequence[int]
) -> float:
    if layer.op_type in ("Conv", "ConvTranspose"):
        count = math.prod(result if layer.op_type == "Conv" else data) * math.prod(weights[1:])
    else:
        count = math.prod(result) * data[0 if layer.attributes.get_int("transA", 0) else -1]
    source = layer.inputs[1].producer() if layer.inputs[1] else None
    return count * (_INT8_SHARE if source and source.op_type == "DequantizeLinear" else 1)


def count_multiply_adds(plain: ir.Model, examples: Sequence[Mapping[str, Array]]) -> MultiplyAdds:
    """The mean over those inputs of a graph that still has our nodes."""
    model = plain.clone()
    graph = model.graph
    _run_every_row(graph)
    layers, heads = [node for node in graph if node.op_type in LAYERS], _box_heads(graph)
    graph.outputs.clear()
    for n, layer in enumerate(layers):
        for end, value in enumerate((*layer.inputs[:2], layer.outputs[0])):
            graph.append(probe := ir.node("Shape", [value]))
            probe.outputs[0].name = f"layer {n}:{end}"
            graph.outputs.append(probe.outputs[0])
    runner, counts = open_graph(model, frugal_options()), dict.fromkeys(layers, 0.0)
    for feeds in examples:
        shapes = runner(cast_feeds(runner, feeds))
        for n, layer in enumerate(layers):
            ends = (shapes[f"layer {n}:{end}"].tolist() for end in range(3))
            counts[layer] += _count(layer, *ends) / len(examples)
    return MultiplyAdds(sum(counts.values()), sum(counts[node] for node in heads & counts.keys()))
