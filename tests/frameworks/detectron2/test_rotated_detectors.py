"""detectron2's RRPN and RROIHeads."""

import json

import numpy as np
import pytest
import torch
from detectron2.structures import RotatedBoxes, pairwise_iou_rotated
from numpy.testing import assert_allclose
from PIL import Image

import roideploy
from frameworks.detectron2.models import assert_follows, narrow_config, predictor, seeded
from roideploy_export import export
from support.detectors import TALL, WIDE
from support.frameworks import (
    assert_builds,
    assert_same_end_to_end,
    assert_same_on_photos,
    elsewhere,
)

ROTATED = {
    "MODEL.PROPOSAL_GENERATOR.NAME": "RRPN",
    "MODEL.ANCHOR_GENERATOR.NAME": "RotatedAnchorGenerator",
    "MODEL.ANCHOR_GENERATOR.ANGLES": [[-60, 0, 170]],
    "MODEL.RPN.BBOX_REG_WEIGHTS": (1.0, 1.0, 1.0, 1.0, 1.0),
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 200,
    "MODEL.ROI_HEADS.NAME": "RROIHeads",
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignRotated",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": (10.0, 10.0, 5.0, 5.0, 2.0),
}


def rotated_model(changes=None):
    config = narrow_config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", ROTATED | (changes or {}))
    return seeded(config), config


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    (model, config), path = rotated_model(), tmp_path_factory.mktemp("rotated") / "model.onnx"
    names = ["small ship", "plane", "a/b", "A_B", "pool"]
    report = export(model, None, path, config=config, exporter="torchscript", class_names=names)
    assert report.nodes == {"PaddedNMSRotated": 2, "LiveRows": 1, "MultiScaleRoIAlignRotated": 1}
    return path, predictor(model, config)


def test_it_matches_and_builds(exported):
    assert_same_on_photos(*exported)
    assert_same_end_to_end(*exported)
    assert roideploy.Detector(exported[0]).box_convention == "degrees"
    assert_builds(exported[0])


def test_half_precision(tmp_path):
    (model, config), path = rotated_model(), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", fp16=True, end_to_end=True)
    assert_builds(path)


def test_a_small_square_at_each_corner_lies_a_quarter_inside(exported):
    found = roideploy.Detector(exported[0])(WIDE)
    for box, corners in zip(found["boxes"], found["corners"], strict=True):
        squares = torch.tensor([[x, y, 2, 2, box[4]] for x, y in corners])
        ious = pairwise_iou_rotated(RotatedBoxes(squares), RotatedBoxes(torch.tensor(box[None])))
        assert_allclose(ious[:, 0], 1 / (box[2] * box[3] + 3), rtol=0.02)
        assert len(np.unique(corners.round(), axis=0)) == 4


@torch.no_grad()
def test_only_nearly_upright_boxes_are_clipped():
    anchors = {"MODEL.ANCHOR_GENERATOR.ANGLES": [[0]], "MODEL.ANCHOR_GENERATOR.SIZES": [[120]]}
    model, config = rotated_model(anchors)
    heads = (
        model.proposal_generator.rpn_head.anchor_deltas,
        model.roi_heads.box_predictor.bbox_pred,
    )
    for parameter in (parameter for head in heads for parameter in head.parameters()):
        parameter[4::5] *= 0.03
    x, _, width, _, angle = assert_follows(model, config)["boxes"].T
    beyond = np.abs(x - TALL.shape[1] / 2) + width / 2 - TALL.shape[1] / 2
    assert abs(beyond[np.abs(angle) < 1].max()) < 1e-3
    assert beyond[np.abs(angle) > 1].max() > 5


def test_detect_draws_and_writes_polygons(exported, tmp_path):
    Image.fromarray(WIDE).save(tmp_path / "P 01.png")
    elsewhere(
        "detect", exported[0], tmp_path / "P 01.png", "-o", tmp_path / "out", "--threshold", 0
    )
    found, report = exported[1](WIDE), json.loads((tmp_path / "out/detections.json").read_text())
    best, corners = report["annotations"][0], roideploy.Detector(exported[0])(WIDE)["corners"]
    assert report["info"] == {"is_complete": True, "box_convention": "degrees"}
    assert_allclose(best["rotated_bbox"], found["boxes"][0], atol=0.02)
    assert_allclose(best["segmentation"][0], corners[0].ravel(), atol=0.01)
    assert_allclose(best["bbox"], [*corners[0].min(0), *np.ptp(corners[0], axis=0)], atol=0.01)

    for label, name in enumerate(["small_ship", "plane", "a_b", "A_B.2", "pool"]):
        rows = [
            line.split() for line in (tmp_path / f"out/Task1_{name}.txt").read_text().splitlines()
        ]
        wanted = found["labels"] == label
        assert [row[0] for row in rows] == ["P_01"] * wanted.sum()
        numbers = np.array([row[1:] for row in rows], float).reshape(-1, 9)
        assert_allclose(numbers[:, 0], found["scores"][wanted], atol=1e-3)
        assert_allclose(numbers[:, 1:], corners[wanted].reshape(-1, 8), atol=0.01)

    drawn = np.asarray(Image.open(tmp_path / "out/P 01.detected.jpg"), int)
    middles = ((corners + np.roll(corners, 1, 1)) / 2).reshape(-1, 2).round().astype(int)
    x, y = middles[((middles > 0) & (middles < (600, 400))).all(1)].T
    assert np.median(np.abs(drawn[y, x] - WIDE[y, x]).sum(1)) > 100
