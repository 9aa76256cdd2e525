"""Changes to a detector's graph that leave out work, and so may change its results."""

import itertools
from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.native import DOMAIN
from roideploy_export._graph import stages
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.tensor import FLOAT, Tensor, where


def floor_proposals(model: ir.Model, least_score: float) -> None:
    """Those below it become padding, on which NMS and the box heads save their work on a CPU."""
    suppression = stages.proposal_suppression(model)
    _, scores, groups = filter(None, suppression.inputs)
    builder = Builder(model.opset_imports[""], "floor/")
    is_low = builder.read(scores, FLOAT) < least_score
    kept = where(is_low, -1, Tensor(builder, groups, ir.DataType.INT32))
    model.graph.insert_before(suppression, builder.nodes)
    suppression.replace_input_with(2, kept.value)


def stop_pooling(model: ir.Model, levels: Collection[int]) -> None:
    """Each pyramid pools the boxes of those finest levels from its next one."""
    names = {f"{stages.PREFIX}maps.{level}" for level in levels}
    for node in model.graph:
        if node.domain != DOMAIN or "level_areas" not in node.attributes:
            continue
        rois, *maps = node.inputs
        count = len([*itertools.takewhile(lambda level: level and level.name in names, maps[:-1])])
        node.resize_inputs(len(node.inputs) - count)
        for index, value in enumerate([rois, *maps[count:]]):
            node.replace_input_with(index, value)
        for name in ("spatial_scales", "level_areas"):
            if rest := node.attributes.pop(name).as_floats()[count:]:
                node.attributes.add(ir.AttrFloat32s(name, rest))
    passes.RemoveUnusedNodesPass()(model)
