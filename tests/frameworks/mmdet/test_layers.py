"""mmcv's and mmdetection's RoI layers inside any other model."""

import mmcv.ops
import pytest
import torch
from mmcv.cnn import GeneralizedAttention
from mmcv.ops import roi_align
from mmdet.models.roi_heads import SingleRoIExtractor
from numpy.testing import assert_allclose

import roideploy
from roideploy import ops
from roideploy_export import export
from roideploy_export._detectors.adapters.mmdet.layers import patches
from support.frameworks import SCALES, around_areas, assert_exports, maps_and_rois, single

EXTRACTOR = SingleRoIExtractor({"type": "RoIAlign", "output_size": 5}, 6, [4, 8, 16, 32])


LAYERS = {
    "RoIAlign": (single(mmcv.ops.RoIAlign((3, 4), 0.25)), {"RoIAlign": 1}),
    "max": (single(mmcv.ops.RoIAlign(3, 0.25, 2, "max", aligned=False)), {"RoIAlign": 1}),
    "roi_align": (single(lambda *inputs: roi_align(*inputs, 3, 0.25)), {"RoIAlign": 1}),
    "RoIAlignRotated": (
        single(mmcv.ops.RoIAlignRotated((3, 4), 0.25, clockwise=True)),
        {"RoIAlignRotated": 1},
    ),
    "extractor": (lambda rois, *maps: EXTRACTOR(maps, rois), {"MultiScaleRoIAlign": 1}),
    "rescaling extractor": (lambda rois, *maps: EXTRACTOR(maps, rois, 1.3), {"RoIAlign": 4}),
}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_becomes_our_node(name, exporter, tmp_path):
    function, nodes = LAYERS[name]
    half_turn = torch.pi if "Rotated" in name else None
    assert_exports(function, maps_and_rois(half_turn), nodes, exporter, tmp_path)
    assert hasattr(mmcv.ops.roi_align.__self__, "symbolic")  # it is as it was


def test_each_box_gets_mmdetections_level():
    boxes, levels = around_areas(ops.level_areas(SCALES, "mmdetection"))
    assert torch.equal(EXTRACTOR.map_roi_levels(torch.nn.functional.pad(boxes, (1, 0)), 4), levels)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_attention_by_position_exports(exporter, tmp_path):
    layer = GeneralizedAttention(24, num_heads=4, attention_type="0100", kv_stride=2).eval()
    torch.nn.init.ones_(layer.gamma)
    x = torch.randn(3, 24, 7, 7)
    with patches():
        export(layer, (x,), tmp_path / "m.onnx", exporter=exporter, check=False)
    (found,) = roideploy.session(tmp_path / "m.onnx").run(None, {"x_input": x.numpy()})
    assert_allclose(found, layer(x).detach(), atol=1e-5)
