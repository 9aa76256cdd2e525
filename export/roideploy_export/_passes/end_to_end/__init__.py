"""Puts into a detector's graph what `roideploy.Detector` would do before and after it.

Beside our own nodes, it writes only what ONNX Runtime, TensorRT and OpenVINO all compute alike. So
there is no float64, integers stay below 2**31, and whatever must be exact does not rest on a
division of floats.
"""

import dataclasses

import numpy as np
import onnx_ir as ir

from roideploy._detector.settings import (
    BOXES_INPUT,
    COUNT_INPUT,
    PHOTO_INPUT,
    THRESHOLD_INPUT,
    Settings,
)
from roideploy_export._graph import stages
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.nodes import remove_if_unused
from roideploy_export._graph.plain import PLAIN, PREFIX
from roideploy_export._graph.tensor import FLOAT, INT, Tensor, where
from roideploy_export._passes.end_to_end import boxes
from roideploy_export._passes.end_to_end.epilogue import finish
from roideploy_export._passes.end_to_end.prologue import prepare

FIRST_OPSET = 13


def expect_opset(opset: int) -> None:
    if opset < FIRST_OPSET:
        raise ValueError(f"end to end needs opset {FIRST_OPSET} or later, and not {opset}")


def _add_input(graph: ir.Graph, builder: Builder, like: ir.Value) -> Tensor:
    graph.inputs.append(ir.val(like.name, like.dtype, like.shape))
    return builder.read(graph.inputs[-1], like.dtype or FLOAT)


def _add_threshold(graph: ir.Graph) -> None:
    """Detections below it become padding, on which the heads that follow may save their work."""
    named = {value.name: value for node in graph for value in node.outputs}
    # An input that is also an initializer may be left out.
    default = ir.tensor(np.zeros((), np.float32), name=THRESHOLD_INPUT)
    threshold = ir.val(THRESHOLD_INPUT, FLOAT, [], const_value=default)
    graph.inputs.append(threshold)
    graph.register_initializer(threshold)

    builder = Builder(graph.opset_imports[""], f"{PREFIX}threshold/")
    least = builder.read(threshold, FLOAT).reshape(-1, 1)
    if f"{stages.PREFIX}{stages.SCORE_FACTORS}" in named:
        # The scores are known only at the end, and may be negative. They are in order.
        scores, count = (named[f"{PREFIX}{name}"] for name in ("scores", "count"))
        uses = count.uses()
        passing = where(builder.read(scores, FLOAT) < least, 0, least.cast(INT) * 0 + 1).sum(1)
        is_set = least.reshape(-1) > 0
        kept = where(is_set, passing, builder.read(count, INT)).cast(ir.DataType.INT32)
    else:
        scores, groups = (named[f"{stages.PREFIX}detections.{n}"] for n in ("scores", "groups"))
        uses, is_low = groups.uses(), builder.read(scores, FLOAT) < least
        kept = where(is_low, -1, Tensor(builder, groups, ir.DataType.INT32))
    for node, index in uses:
        node.replace_input_with(index, kept.value)
    # The exporters may have put either mark after the other's first use.
    graph.extend(builder.nodes)
    graph.sort()


class EndToEndPass(ir.passes.InPlacePass):
    """It comes after half precision, since all that it adds must stay float32.

    It comes before the portable pass, since it adds nodes of ours.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        settings, graph = Settings.from_metadata(model.metadata_props), model.graph
        if settings is None or settings.end_to_end:
            raise ValueError("only a detector's plain graph can be made end to end")
        expect_opset(model.opset_imports[""])
        inputs = {str(value.name): value for value in graph.inputs}
        outputs = {str(value.name): value for value in graph.outputs}
        graph.inputs.clear()
        graph.outputs.clear()

        builder = Builder(model.opset_imports[""], PREFIX)
        shape = ir.Shape(["batch", "photo_height", "photo_width", settings.photo_channels])
        dtype = ir.DataType.from_numpy(np.dtype(settings.photo_dtype))
        graph.inputs.append(ir.val(PHOTO_INPUT, dtype, shape))
        photos = builder.read(graph.inputs[0], dtype)
        prepared = prepare(settings, photos, inputs["images"].dtype or FLOAT)
        fed, given = dict(prepared.inputs), None
        if settings.takes_boxes:
            given, fed[COUNT_INPUT] = (
                _add_input(graph, builder, inputs[name]) for name in (BOXES_INPUT, COUNT_INPUT)
            )
            in_radians = boxes.in_radians(settings, given)
            fed[BOXES_INPUT] = boxes.in_resized(settings, in_radians, prepared.ratio)
        for name, value in inputs.items():
            made = fed[name].cast(value.dtype or FLOAT).named(PLAIN + name).value
            made.shape = value.shape
            value.replace_all_uses_with(made)
        prologue = len(builder.nodes)
        graph.insert_before(graph[0], builder.nodes)

        marks = {}
        for name, value in outputs.items():
            value.name = f"{PREFIX}{name}"
            marks[name] = builder.read(value, value.dtype or FLOAT).named(PLAIN + name).value
            marks[name].shape = value.shape
        graph.outputs.extend(finish(settings, marks, prepared, given))
        graph.extend(builder.nodes[prologue:])
        if not settings.takes_boxes:
            _add_threshold(graph)
        for node in builder.nodes:  # such as a remainder that nothing asked for
            remove_if_unused(node.outputs[0])
        model.metadata_props.update(dataclasses.replace(settings, end_to_end=True).to_metadata())
        return ir.passes.PassResult(model, modified=True)
