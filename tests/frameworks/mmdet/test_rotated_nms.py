"""mmcv's rotated NMS inside any other model, which imported it by name."""

import pytest
import torch
from mmcv.ops import batched_nms, nms_rotated
from torch.testing import assert_close

from roideploy_export._torch.layers import roi_layers
from support.rotated_frameworks import assert_nms_exports, candidates

ROTATED = {"type": "nms_rotated", "iou_threshold": 0.2}
CALLS = {
    "nms_rotated": (lambda boxes, scores, _: nms_rotated(boxes, scores, 0.3), "fixed"),
    "batched_nms": (lambda *inputs: batched_nms(*inputs, ROTATED), "dynamic"),
    "after a filter": (lambda *inputs: batched_nms(*inputs, ROTATED), "filtered"),
}
VARIANTS = {
    "labels": lambda boxes, scores, labels: nms_rotated(boxes, scores, 0.3, labels),
    "counter-clockwise": lambda boxes, scores, _: nms_rotated(boxes, scores, 0.3, clockwise=False),
    "agnostic": lambda *inputs: batched_nms(*inputs, ROTATED, class_agnostic=True),
    "agnostic by config": lambda *inputs: batched_nms(*inputs, ROTATED | {"class_agnostic": True}),
    "a function as the type": lambda *inputs: batched_nms(
        *inputs, ROTATED | {"type": nms_rotated, "clockwise": False}
    ),
    "split": lambda *inputs: batched_nms(*inputs, ROTATED | {"split_thr": 9, "max_num": 7}),
    "agnostic and split": lambda *inputs: batched_nms(*inputs, ROTATED | {"split_thr": 9}, True),
    "upright": lambda boxes, *others: batched_nms(
        boxes[:, [2, 3, 0, 1]], *others, {"iou_threshold": 0.5}
    ),
    "no NMS": lambda *inputs: batched_nms(*inputs, None),
}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", CALLS)
def test_it_becomes_our_node(name, exporter, tmp_path):
    function, count = CALLS[name]
    assert_nms_exports(function, torch.pi, exporter, tmp_path, count=count)
    assert nms_rotated.__code__.co_name == "nms_rotated"  # it is as it was


@pytest.mark.parametrize("name", VARIANTS)
def test_the_stand_ins_take_every_argument_as_mmcv_does(name):
    inputs = candidates(200, torch.pi)
    with roi_layers():
        found = VARIANTS[name](*inputs)
    assert_close(found, VARIANTS[name](*inputs), atol=0, rtol=0)
