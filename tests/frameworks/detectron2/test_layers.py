"""detectron2's RoI layers inside any other model."""

import pytest
import torch
from detectron2.layers import ROIAlign, ROIAlignRotated
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes, RotatedBoxes

from roideploy import ops
from support.frameworks import SCALES, around_areas, assert_exports, maps_and_rois, single


def pyramid(kind, boxes=Boxes):
    pooler = ROIPooler(5, SCALES, 0, kind)
    return lambda rois, *maps: pooler(list(maps), [boxes(rois[:, 1:]), boxes(rois[:4, 1:])])


LAYERS = {
    "ROIAlign": (single(ROIAlign((3, 4), 0.25, 0)), {"RoIAlign": 1}),
    "ROIAlignRotated": (single(ROIAlignRotated((3, 4), 0.25, 2)), {"RoIAlignRotated": 1}),
    "ROIPooler": (pyramid("ROIAlignV2"), {"MultiScaleRoIAlign": 1}),
    "ROIPooler of ROIPool": (pyramid("ROIPool"), {"RoIPool": 4}),
    "ROIPooler of ROIAlignRotated": (
        pyramid("ROIAlignRotated", RotatedBoxes),
        {"MultiScaleRoIAlignRotated": 1},
    ),
}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_becomes_our_node(name, exporter, tmp_path):
    function, nodes = LAYERS[name]
    half_turn = 180 if "Rotated" in name else None
    assert_exports(function, maps_and_rois(half_turn), nodes, exporter, tmp_path)


def test_each_box_gets_detectron2s_level():
    areas = ops.level_areas(SCALES, "detectron2")
    boxes, levels = around_areas(areas)
    assert torch.equal(assign_boxes_to_levels([Boxes(boxes)], 2, 5, 224, 4), levels)
