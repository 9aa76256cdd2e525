"""detectron2's rotated NMS inside any other model, which imported it by name."""

import pytest
from detectron2.layers import batched_nms_rotated, nms_rotated

from support.rotated_frameworks import assert_nms_exports

CALLS = {
    "nms_rotated": (lambda boxes, scores, _: [nms_rotated(boxes, scores, 0.3)], "fixed"),
    "batched": (lambda *inputs: [batched_nms_rotated(*inputs, iou_threshold=0.2)], "dynamic"),
    "after a filter": (lambda *inputs: [batched_nms_rotated(*inputs, 0.2)[:9]], "filtered"),
}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", CALLS)
def test_it_becomes_our_node(name, exporter, tmp_path):
    function, count = CALLS[name]
    assert_nms_exports(function, 180, exporter, tmp_path, count=count)
    assert nms_rotated.__code__.co_name == "nms_rotated"  # it is as it was
