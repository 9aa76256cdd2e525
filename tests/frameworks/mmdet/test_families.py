"""Each family gives the detections of mmdetection's own pipeline, and builds an engine."""

import numpy as np
import pytest
import torch
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.models.layers import ResLayer
from numpy.testing import assert_allclose

import roideploy
from frameworks.mmdet.models import (
    MASK_RCNN,
    assert_follows,
    built,
    narrow_config,
    predictor,
    seeded,
    zoo_config,
)
from roideploy_export import export, tune
from roideploy_export._detectors.adapters.mmdet.pipeline import pipeline_of
from roideploy_export._torch.request import Request
from support.detectors import PHOTOS
from support.frameworks import assert_builds, assert_same_end_to_end, assert_same_on_photos
from support.scored import assert_scored_and_quantized

SWIN = {
    "model.backbone.embed_dims": 6,
    "model.backbone.depths": [2, 2, 1, 1],
    "model.backbone.num_heads": [1, 2, 2, 4],
}
DPOOL = {"model.roi_head.bbox_roi_extractor.roi_layer.deform_fc_channels": 32}
ROI_POOL = {
    "model.roi_head.bbox_roi_extractor.roi_layer": {
        "_delete_": True,
        "type": "RoIPool",
        "output_size": 7,
    }
}
FAMILIES = {
    "faster": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "mask": (MASK_RCNN, {}, "torchscript"),
    "cascade-mask": ("cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "mask-c4": ("mask_rcnn/mask-rcnn_r50-caffe-c4_1x_coco.py", {}, "torchscript"),
    "faster-dconv": ("dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py", {}, "torchscript"),
    "mask-mdconv": ("dcnv2/mask-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py", {}, "torchscript"),
    "htc": ("htc/htc_r50_fpn_1x_coco.py", {}, "torchscript"),
    "scnet": ("scnet/scnet_r50_fpn_1x_coco.py", {}, "torchscript"),
    "scoring": ("ms_rcnn/ms-rcnn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "legacy": ("legacy_1.x/cascade-mask-rcnn_r50_fpn_1x_coco_v1.py", {}, "torchscript"),
    "point-rend": ("point_rend/point-rend_r50-caffe_fpn_ms-1x_coco.py", {}, "torchscript"),
    "sparse": ("sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "query": ("queryinst/queryinst_r50_fpn_1x_coco.py", {}, "torchscript"),
    "soft-nms": ("faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco.py", {}, "torchscript"),
    "carafe": ("carafe/mask-rcnn_r50_fpn-carafe_1x_coco.py", {}, "torchscript"),
    "dpool": ("dcn/faster-rcnn_r50_fpn_dpool_1x_coco.py", DPOOL, "torchscript"),
    "mdpool": ("dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco.py", DPOOL, "torchscript"),
    "roi-pool": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", ROI_POOL, "torchscript"),
    "panoptic": ("panoptic_fpn/panoptic-fpn_r50_fpn_1x_coco.py", {}, "torchscript"),
    "mask-swin": ("swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py", SWIN, "torchscript"),
}
FURTHER = ["htc", "scnet", "scoring", "legacy", "point-rend", "sparse", "query", "soft-nms"]
FURTHER += ["carafe", "dpool", "mdpool", "roi-pool", "panoptic"]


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
    if family in ("mask", *FURTHER):
        path = assert_same_end_to_end(path, predictor(model, config))
    assert_builds(path)


@pytest.mark.parametrize("family", FURTHER)
def test_the_graph_follows_without_an_export(family):
    assert_follows(*narrow_model(family))


@pytest.mark.parametrize("family", ["cascade-mask", *FURTHER])
def test_half_precision(family, tmp_path):
    (model, config), path = narrow_model(family), tmp_path / "model.onnx"
    report = export(model, None, path, config=config, exporter="torchscript", fp16=True)
    assert report.inputs["images"].startswith("float16")
    assert len(roideploy.Detector(path)(PHOTOS["wide"])["boxes"]) >= (
        9 if family == "panoptic" else 40
    )
    assert_builds(path)


def test_changed_scores_come_best_first_and_meet_the_threshold(tmp_path):
    (model, config), path = narrow_model("scoring"), tmp_path / "model.onnx"
    options = {"exporter": "torchscript", "end_to_end": True, "outputs": ["class_scores"]}
    export(model, None, path, config=config, **options)
    photo = PHOTOS["wide"]
    own = predictor(model, config)(photo)["scores"]
    assert own.min() < 0 < 0.2 < own.max()
    for threshold, wanted in (
        (None, own),
        (0, own),
        (0.01, own[own >= 0.01]),
        (0.2, own[own >= 0.2]),
    ):
        found = roideploy.Detector(path, score_threshold=threshold)(photo)
        assert_allclose(found["scores"], np.sort(wanted)[::-1], atol=1e-3)
    feeds = {"image": photo[None], "score_threshold": np.array(0.2, np.float32)}
    assert roideploy.session(path).run(["count"], feeds) == [(own >= 0.2).sum()]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("query", {"end_to_end": True}),
        *((family, {"exporter": "dynamo"}) for family in FURTHER),
        *((family, {"given_boxes": True}) for family in ("htc", "scnet", "scoring", "point-rend")),
        *((family, {"portable": True}) for family in ("soft-nms", "mdpool", "point-rend", "query")),
    ],
    ids=str,
)
def test_other_exports_pass_the_check(family, options, tmp_path):
    model, config = narrow_model(family)
    options = {"exporter": "torchscript", "outputs": ["embeddings"]} | options
    report = export(model, None, tmp_path / "model.onnx", config=config, **options)
    assert ("the head for masks" if model.roi_head.with_mask else "the box head") in report.checked


@pytest.mark.parametrize("family", [family for family in FURTHER if family != "panoptic"])
def test_eval_and_int8(family, tmp_path):
    model, config = narrow_model(family)
    torch.save({"state_dict": model.state_dict()}, tmp_path / "weights.pth")
    config.test_dataloader.dataset.metainfo = {"classes": list("abcde")}
    config.dump(tmp_path / "config.py")
    source = (f"mmdet:{tmp_path}/config.py", "--weights", tmp_path / "weights.pth")
    kinds = ["bbox", "segm"] if model.roi_head.with_mask else ["bbox"]
    assert assert_scored_and_quantized(tmp_path, PHOTOS["tall"], *source) == kinds


@pytest.mark.parametrize(
    ("family", "cause"),
    [("scoring", "mask head changes them"), ("sparse", "are learnt"), ("panoptic", "segments")],
)
def test_what_cannot_be_tuned(family, cause, tmp_path):
    model, config = narrow_model(family)
    with pytest.raises(ValueError, match=f"tune cannot .*{cause}"):
        tune(model, tmp_path / "model.onnx", config=config, images=tmp_path)


def test_lowered_scores_keep_their_class_scores_and_the_threshold(tmp_path):
    changes = {"model.test_cfg.rcnn.nms.method": "gaussian", "model.test_cfg.rcnn.score_thr": 0.5}
    config, path = narrow_config(FAMILIES["soft-nms"][0], changes), tmp_path / "model.onnx"
    export(
        seeded(config), None, path, config=config, exporter="torchscript", outputs=["class_scores"]
    )
    found = roideploy.Detector(path)(PHOTOS["wide"])
    assert (found["class_scores"].max(1) > found["scores"] + 0.01).any()
    with pytest.raises(ValueError, match=r"drops every score below 0\.5"):
        roideploy.Detector(path, score_threshold=0.2)


def test_the_test_sets_class_names():
    config = zoo_config(FAMILIES["panoptic"][0])
    names = pipeline_of(narrow_model("panoptic")[0], config, Request()).class_names
    assert (len(names), names[0]) == (133, "person")


def test_an_extractor_that_pools_every_level(tmp_path):
    changes = {"model.roi_head.bbox_roi_extractor.post_cfg.num_heads": 2}
    config = narrow_config("groie/faste-rcnn_r50_fpn_groie_1x_coco.py", changes)
    report = export(
        seeded(config), None, tmp_path / "m.onnx", config=config, exporter="torchscript"
    )
    assert report.nodes["RoIAlign"] == 4
