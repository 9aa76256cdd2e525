"""mmrotate's detectors, in each convention of angles."""

from unittest import mock

import numpy as np
import pytest
import torch
from mmdet.models.layers import multiclass_nms
from mmengine.structures import InstanceData
from mmrotate.structures import bbox
from mmrotate.structures.bbox import rbox2qbox
from numpy.testing import assert_allclose

import roideploy
from frameworks.mmdet.models import assert_follows, built, narrow_config, predictor, seeded
from roideploy_export import export
from roideploy_export._detectors.rotated_boxes import RotatedBoxes
from support import cli
from support.detectors import PHOTOS, TALL, WIDE
from support.frameworks import (
    assert_builds,
    assert_differ,
    assert_same_on_photos,
    elsewhere,
    run_in_pytorch,
    seed,
)

DETECTORS = {
    "oriented": "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
    "rotated-faster": "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py",
    "roi-transformer": "roi_trans/roi-trans-oc_r50_fpn_1x_dota.py",
}
GLIDING = "gliding_vertex/gliding-vertex-{}_r50_fpn_1x_dota.py"
CODER = "model.roi_head.bbox_head.bbox_coder"


def rotated_model(name, convention=None, changes=None):
    fewer = {"model.test_cfg.rpn.nms_pre": 300}
    config = narrow_config(DETECTORS[name], fewer | (changes or {}), "mmrotate")
    heads = config.model.roi_head.bbox_head
    for head in [config.model.rpn_head, *(heads if isinstance(heads, list) else [heads])]:
        if convention and "angle_version" in head.bbox_coder:
            head.bbox_coder.angle_version = convention
    return seeded(config), config


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_matches_and_builds(name, tmp_path):
    (model, config), path = rotated_model(name), tmp_path / "model.onnx"
    config.dump(tmp_path / "config.py")
    torch.save({"state_dict": model.state_dict()}, tmp_path / "weights.pth")
    arguments = ("--weights", tmp_path / "weights.pth", "-o", path, "--exporter", "torchscript")
    cli.succeeds("export", f"mmrotate:{tmp_path}/config.py", *arguments)
    assert "mmrotate 1." in cli.succeeds("info", path).out
    assert_same_on_photos(path, predictor(model, config))
    detector = roideploy.Detector(path)
    assert detector.box_convention == config.angle_version
    found = detector(WIDE)
    expected = rbox2qbox(torch.tensor(found["boxes"])).reshape(-1, 4, 2).numpy()
    assert_allclose(np.sort(found["corners"], 1), np.sort(expected, 1), atol=1e-3)
    assert_builds(path)


def gliding_model():
    """And its pipeline, which only works as far as the resized image's pixels."""
    config = narrow_config(GLIDING.format("rbox"), {"model.test_cfg.rpn.nms_pre": 300}, "mmrotate")
    config.model.test_cfg.rcnn.nms.iou_threshold = 0.3
    model = built(config)
    own = model.roi_head.bbox_head._predict_by_feat_single

    def in_photo(**arguments):
        rules, factors = arguments["rcnn_test_cfg"], arguments["img_meta"]["scale_factor"]
        every = own(**arguments | {"rescale": False, "rcnn_test_cfg": None})
        boxes = bbox.RotatedBoxes(every.bboxes)
        boxes.rescale_([1 / factor for factor in factors])
        limits = (rules.score_thr, rules.nms, rules.max_per_img)
        rows, labels = multiclass_nms(boxes.tensor, every.scores, *limits, box_dim=5)
        return InstanceData(bboxes=rows[:, :5], scores=rows[:, 5], labels=labels)

    def predict(photo):
        with mock.patch.object(model.roi_head.bbox_head, "_predict_by_feat_single", in_photo):
            return predictor(model, config)(photo)

    return seed(model, lambda: predict(WIDE)), config, predict


@pytest.mark.parametrize("options", [{}, {"fp16": True, "end_to_end": True}], ids=["plain", "half"])
def test_gliding_vertex(options, tmp_path):
    (model, config, predict), path = gliding_model(), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", **options)
    assert_builds(path)
    if options:  # the export's own check has compared it
        return
    for photo in PHOTOS.values():
        found, expected = roideploy.Detector(path)(photo), predict(photo)
        assert ((found["boxes"][:, 4] >= -np.pi / 2 - 1e-6) & (found["boxes"][:, 4] < 0)).all()
        assert len({*found["boxes"][:, 4].round(3)}) > 10
        assert_allclose(found["scores"], expected["scores"], atol=1e-3)
        assert_allclose(*(each["boxes"][:, 2:4].prod(1) for each in (found, expected)), rtol=2e-3)
        # They are the same in any convention of angles, unless two rectangles are as small.
        corners = [rbox2qbox(torch.tensor(each["boxes"])) for each in (found, expected)]
        gaps = torch.cdist(*(each.reshape(-1, 4, 2).double() for each in corners)).amin(2).amax(1)
        assert (gaps < 0.1).float().mean() > 0.85


@pytest.mark.parametrize(("layer", "factor", "shift"), [("fc_ratio", 1, 20), ("fc_fix", 30, 0)])
def test_gliding_boxes_that_are_upright_pass_the_check(layer, factor, shift, tmp_path):
    model, config, _ = gliding_model()
    getattr(model.roi_head.bbox_head, layer).weight.data *= factor
    getattr(model.roi_head.bbox_head, layer).bias.data += shift
    export(model, None, tmp_path / "model.onnx", config=config, exporter="torchscript")
    angles = roideploy.Detector(tmp_path / "model.onnx")(WIDE)["boxes"][:, 4]
    assert np.isclose(angles, -np.pi / 2).any()


def test_quadrilaterals_are_refused_with_a_way_on(tmp_path):
    source = ("export", f"mmrotate:{GLIDING.format('qbox')}", "--random-weights")
    assert "bbox_head.predict_box_type=rbox" in cli.fails(*source, "-o", tmp_path / "m.onnx")


def test_half_precision(tmp_path):
    (model, config), paths = rotated_model("oriented"), [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    report = export(model, None, paths[0], config=config, exporter="torchscript", fp16=True)
    assert report.inputs["photo_ratios"] == "float32 [batch, 2]"
    assert_builds(paths[0])
    export(model, None, paths[1], config=config, exporter="torchscript", end_to_end=True)
    assert "paired" in elsewhere("verify", paths[1], paths[1])


@pytest.mark.parametrize("convention", ["le90", "le135", "oc"])
@pytest.mark.parametrize("name", DETECTORS)
def test_a_convention(name, convention):
    angles = assert_follows(*rotated_model(name, convention))["boxes"][:, 4]
    start = {"le90": -np.pi / 2, "le135": -np.pi / 4}.get(convention)
    assert start is None or (np.abs(angles - start - np.pi / 2) <= np.pi / 2 + 1e-3).all()


@pytest.mark.parametrize(
    "changes",
    [
        {f"{CODER}.proj_xy": False},
        {f"{CODER}.proj_xy": False, f"{CODER}.add_ctr_clamp": True, f"{CODER}.ctr_clamp": 1},
        {f"{CODER}.edge_swap": False},
        {f"{CODER}.norm_factor": 2},
        {f"{CODER}.target_means": [3.0, -3.0, 0, 0, 0.3]},  # so that centres leave the image
        {
            "model.rpn_head.bbox_coder.target_means": [0, 0, 0, 0, 0.45, 0]
        },  # past the midpoint's end
    ],
    ids=lambda changes: "-".join(key.rpartition(".")[2] for key in changes),
)
def test_a_rule_of_the_coders(changes):
    usual = predictor(*rotated_model("oriented"))(TALL)
    assert_differ(assert_follows(*rotated_model("oriented", changes=changes)), usual)


def test_boxes_are_suppressed_in_the_photos_pixels():
    stretch = {"test_dataloader.dataset.pipeline.1.keep_ratio": False}
    model, config = rotated_model("rotated-faster", changes=stretch)
    expected = assert_follows(model, config)
    with mock.patch.object(RotatedBoxes, "outline", lambda _kind, boxes, _ratios: boxes):
        assert_differ(run_in_pytorch(model, config, TALL), expected)


def test_a_detector_of_one_stage_is_refused(tmp_path):
    source = "mmrotate:rotated-retinanet-rbox-le90_r50_fpn_1x_dota"
    assert "is a RetinaNet" in cli.fails("export", source, "-o", tmp_path / "model.onnx")
