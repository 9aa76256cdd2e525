"""Each family gives the detections of mmdetection's own pipeline, and builds an engine."""

import pytest
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.models.layers import ResLayer

import roideploy
from frameworks.mmdet.models import MASK_RCNN, built, narrow_config, predictor, seeded
from roideploy_export import export
from support.detectors import PHOTOS
from support.frameworks import assert_builds, assert_same_end_to_end, assert_same_on_photos

SWIN = {
    "model.backbone.embed_dims": 6,
    "model.backbone.depths": [2, 2, 1, 1],
    "model.backbone.num_heads": [1, 2, 2, 4],
}
FAMILIES = {
    "faster": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "mask": (MASK_RCNN, {}, "torchscript"),
    "cascade-mask": ("cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "mask-c4": ("mask_rcnn/mask-rcnn_r50-caffe-c4_1x_coco.py", {}, "torchscript"),
    "faster-dconv": ("dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py", {}, "torchscript"),
    "mask-mdconv": ("dcnv2/mask-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py", {}, "torchscript"),
    "mask-swin": ("swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py", SWIN, "torchscript"),
}


def narrow_model(family):
    name, changes, _ = FAMILIES[family]
    config = narrow_config(name, changes)
    model = built(config)
    if model.roi_head.with_shared_head:  # whose width no setting gives
        model.roi_head.shared_head.layer4 = ResLayer(Bottleneck, 64, 32, 3, stride=2).eval()
    return seeded(config, model), config


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family(family, tmp_path):
    (model, config), path = narrow_model(family), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter=FAMILIES[family][2])
    assert_same_on_photos(path, predictor(model, config))
    if family == "mask":
        path = assert_same_end_to_end(path, predictor(model, config))
    assert_builds(path)


def test_half_precision(tmp_path):
    (model, config), path = narrow_model("cascade-mask"), tmp_path / "model.onnx"
    report = export(model, None, path, config=config, exporter="torchscript", fp16=True)
    assert report.inputs["images"].startswith("float16")
    assert len(roideploy.Detector(path)(PHOTOS["wide"])["boxes"]) == 40
    assert_builds(path)


def test_an_extractor_that_pools_every_level(tmp_path):
    changes = {"model.roi_head.bbox_roi_extractor.post_cfg.num_heads": 2}
    config = narrow_config("groie/faste-rcnn_r50_fpn_groie_1x_coco.py", changes)
    report = export(
        seeded(config), None, tmp_path / "m.onnx", config=config, exporter="torchscript"
    )
    assert report.nodes["RoIAlign"] == 4
