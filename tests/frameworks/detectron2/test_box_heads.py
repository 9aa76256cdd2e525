"""Class scores, embeddings, given boxes and NMS across classes, against hooks on detectron2."""

import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.structures import Boxes, Instances, RotatedBoxes, pairwise_iou

import roideploy
from frameworks.detectron2.models import MASK_RCNN, as_arrays, narrow_config, predictor, seeded
from frameworks.detectron2.test_rotated_detectors import ROTATED
from roideploy_export import export
from support import cli
from support.box_heads import (
    OUTPUTS,
    assert_labelled,
    assert_rows_of_proposals,
    some_boxes,
    watching,
)
from support.detectors import WIDE
from support.frameworks import assert_builds

FEWER = {"MODEL.RPN.PRE_NMS_TOPK_TEST": 200, "INPUT.MIN_SIZE_TEST": 192, "INPUT.MAX_SIZE_TEST": 288}
MODELS = {
    "cascade": ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", {}),
    "c4": ("COCO-Detection/faster_rcnn_R_50_C4_1x.yaml", {}),
    "keypoints": (
        "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
        {"MODEL.ROI_HEADS.NUM_CLASSES": 1},
    ),
    "rotated": ("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", ROTATED),
}


def exported(name, folder, **options):
    config = narrow_config(MODELS[name][0], FEWER | MODELS[name][1])
    model, path = seeded(config), folder / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", outputs=OUTPUTS, **options)
    return model, config, path


def classifiers(model):
    return [layer for name, layer in model.named_modules() if name.endswith("cls_score")]


def scores_and_embeddings(calls):
    """A cascade takes the mean of its stages' probabilities."""
    return torch.stack([logits.softmax(1) for _, logits in calls]).mean(0)[:, :-1], calls[-1][0]


@pytest.mark.parametrize("name", ["cascade", "c4", "rotated"])
def test_class_scores_and_embeddings(name, tmp_path):
    model, config, path = exported(name, tmp_path, end_to_end=True, nms_across_classes=True)
    with watching(*classifiers(model)) as calls:
        stock = predictor(model, config)(WIDE)
    found = roideploy.Detector(path)(WIDE)
    assert_rows_of_proposals(found, *scores_and_embeddings(calls))
    if name != "rotated":
        most = [pairwise_iou(*[Boxes(each["boxes"])] * 2).triu(1).max() for each in (found, stock)]
        assert most[0] <= 0.501 < most[1]


@torch.no_grad()
def assert_follows(path, model, config, boxes):
    resize = ResizeShortestEdge(config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST)
    image = resize.get_transform(WIDE).apply_image(np.ascontiguousarray(WIDE[..., ::-1]))
    own = (Boxes if boxes.shape[1] == 4 else RotatedBoxes)(torch.tensor(boxes))
    own.scale(image.shape[1] / WIDE.shape[1], image.shape[0] / WIDE.shape[0])
    size, model.proposal_generator = image.shape[:2], None
    inputs = {"image": torch.tensor(image).permute(2, 0, 1), "height": 400, "width": 600}
    with watching(*classifiers(model)) as calls:
        model([inputs | {"proposals": Instances(size, proposal_boxes=own)}])
    scores, embeddings = scores_and_embeddings(calls)
    found = roideploy.Detector(path)(WIDE, boxes)
    assert_labelled(found, boxes, scores, embeddings)
    labelled = Instances(size, pred_boxes=own, pred_classes=scores.argmax(1), scores=scores.amax(1))
    expected = as_arrays(model.inference([inputs], [labelled])[0]["instances"])
    assert found.keys() - {"corners", *OUTPUTS} == expected.keys()
    if "masks" in found:
        assert (found["masks"] != expected["masks"]).sum() < 0.005 * expected["masks"].sum()
    if "keypoints" in found:
        assert np.mean(np.abs(found["keypoints"] - expected["keypoints"]) < 0.1) > 0.98


@pytest.mark.parametrize("name", ["cascade", "keypoints", "rotated"])
def test_given_boxes(name, tmp_path):
    model, config, path = exported(name, tmp_path, given_boxes=True, end_to_end=name == "rotated")
    assert_follows(
        path, model, config, some_boxes(WIDE, rotated_by=170 if name == "rotated" else None)
    )
    if name == "rotated":
        assert_builds(path, b"RoIAlign")


def test_the_zoos_fast_rcnn(tmp_path):
    config = narrow_config("COCO-Detection/fast_rcnn_R_50_FPN_1x.yaml", FEWER)
    (tmp_path / "config.yaml").write_text(config.dump())
    model, path = (
        seeded(narrow_config(MASK_RCNN, FEWER | {"MODEL.MASK_ON": False})),
        tmp_path / "a.onnx",
    )
    model.proposal_generator = None
    torch.save({"model": model.state_dict()}, tmp_path / "weights.pth")
    command = [
        "export",
        f"detectron2:{tmp_path}/config.yaml",
        "--weights",
        tmp_path / "weights.pth",
    ]
    command += ["-o", path, "--exporter", "torchscript", "--outputs", "class_scores,embeddings"]
    assert "--given-boxes" in cli.fails(*command)
    cli.succeeds(*command, "--given-boxes")
    assert_follows(path, model, config, some_boxes(WIDE))
