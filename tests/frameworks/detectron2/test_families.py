"""Each family gives the detections of detectron2's own pipeline, and builds an engine."""

import contextlib

import pytest

import roideploy
from frameworks.detectron2.models import MASK_RCNN, narrow_config, predictor, seeded
from roideploy_export import export
from roideploy_export._torch.layers import reference_layers
from support.detectors import PHOTOS
from support.frameworks import assert_builds, assert_same_end_to_end, assert_same_on_photos

FAMILIES = {
    "faster-fpn": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "mask-fpn": MASK_RCNN,
    "keypoint-fpn": "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
    "mask-c4": "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml",
    "mask-dc5": "COCO-InstanceSegmentation/mask_rcnn_R_50_DC5_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family(family, tmp_path):
    name = FAMILIES[family]
    config, path = narrow_config(name), tmp_path / "model.onnx"
    model = seeded(config)
    report = export(model, None, path, config=config, exporter="torchscript")
    # One NMS ranks the 6,000 candidates of a single level, which TensorRT's TopK cannot.
    assert report.nodes["PaddedNMS"] == (2 if "FPN" in name else 3)
    assert_same_on_photos(path, predictor(model, config))
    if family in ("keypoint-fpn", "mask-dc5"):
        path = assert_same_end_to_end(path, predictor(model, config))
    assert_builds(path)


@pytest.mark.parametrize("is_modulated", [False, True])
def test_a_deformable_mask_rcnn(is_modulated, tmp_path):
    changes = {"MODEL.RESNETS.DEFORM_MODULATED": is_modulated, "MODEL.MASK_ON": not is_modulated}
    config = narrow_config("Misc/mask_rcnn_R_50_FPN_1x_dconv_c3-c5.yaml", changes)
    # detectron2 has no modulated one for the CPU, so there it runs on torchvision's.
    on_the_cpu = reference_layers if is_modulated else contextlib.nullcontext
    with on_the_cpu():
        model, path = seeded(config), tmp_path / "model.onnx"
    report = export(model, None, path, config=config, exporter="torchscript")
    assert report.nodes["DeformIm2Col"] >= 13
    with on_the_cpu():
        assert_same_on_photos(path, predictor(model, config))
    assert_builds(path)


@pytest.mark.parametrize("family", ["mask-c4", "cascade"])
def test_half_precision(family, tmp_path):
    config, path = narrow_config(FAMILIES[family]), tmp_path / "model.onnx"
    options = {"exporter": "torchscript", "fp16": True, "end_to_end": family == "cascade"}
    report = export(seeded(config), None, path, config=config, **options)
    assert next(iter(report.inputs.values())).startswith(
        "uint8" if family == "cascade" else "float16"
    )
    assert len(roideploy.Detector(path)(PHOTOS["wide"])["boxes"]) == 40
    assert_builds(path)
