"""Class scores, embeddings, given boxes and NMS across classes, against hooks on mmdetection."""

import pytest
import torch
from mmcv.transforms import Compose
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes

import roideploy
from frameworks.mmdet.models import narrow_config, predictor, seeded
from frameworks.mmdet.test_rotated_detectors import DETECTORS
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
from support.partners import assert_partners

FEWER = {"model.test_cfg.rpn.nms_pre": 200, "test_dataloader.dataset.pipeline.1.scale": (288, 192)}
MODELS = {
    "cascade": ("cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py", "mmdet"),
    "faster": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "mmdet"),
    **{name: (file, "mmrotate") for name, file in DETECTORS.items()},
}


def exported(name, folder, **options):
    config = narrow_config(MODELS[name][0], FEWER, MODELS[name][1])
    model, path = seeded(config), folder / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", outputs=OUTPUTS, **options)
    return model, config, path


def classifiers(model):
    return [layer for name, layer in model.named_modules() if name.endswith("fc_cls")]


def scores_and_embeddings(calls):
    """A cascade takes the mean of its stages' logits."""
    return torch.stack([logits for _, logits in calls]).mean(0).softmax(1)[:, :-1], calls[-1][0]


@pytest.mark.parametrize("name", ["cascade", "oriented"])
def test_class_scores_and_embeddings(name, tmp_path):
    model, config, path = exported(name, tmp_path, nms_across_classes=True)
    model.roi_head.test_cfg["nms"]["class_agnostic"] = True
    with watching(*classifiers(model)) as calls:
        stock = predictor(model, config)(WIDE)
    found = roideploy.Detector(path)(WIDE)
    assert_rows_of_proposals(found, *scores_and_embeddings(calls))
    assert_partners({name: found[name] for name in stock}, stock)
    if name == "oriented":
        assert_builds(path)


@torch.no_grad()
def assert_follows(path, model, config, boxes):
    steps = [config.test_dataloader.dataset.pipeline[1], {"type": "mmdet.PackDetInputs"}]
    packed = Compose(steps)({"img": WIDE[..., ::-1].copy(), "ori_shape": WIDE.shape[:2]})
    own = (HorizontalBoxes if boxes.shape[1] == 4 else RotatedBoxes)(torch.tensor(boxes))
    own.rescale_((sample := packed["data_samples"]).scale_factor)
    sample.proposals = InstanceData(bboxes=own.tensor)
    batch = model.data_preprocessor({name: [value] for name, value in packed.items()})
    with watching(*classifiers(model)) as calls:
        model.predict(batch["inputs"], batch["data_samples"])
    scores, embeddings = scores_and_embeddings(calls)
    found = roideploy.Detector(path)(WIDE, boxes)
    assert_labelled(found, boxes, scores, embeddings)
    if model.roi_head.with_mask:
        labelled = [InstanceData(bboxes=own.tensor, labels=scores.argmax(1))]
        maps = model.extract_feat(batch["inputs"])
        (expected,) = model.roi_head.predict_mask(maps, [sample.metainfo], labelled, rescale=True)
        assert (found["masks"] != expected.masks.numpy()).sum() < 0.02 * expected.masks.sum()


@pytest.mark.parametrize("name", ["cascade", "oriented", "roi-transformer"])
def test_given_boxes(name, tmp_path):
    model, config, path = exported(name, tmp_path, given_boxes=True, end_to_end=name == "cascade")
    assert_follows(
        path, model, config, some_boxes(WIDE, rotated_by=1.5 if name == "oriented" else None)
    )


def test_the_zoos_fast_rcnn(tmp_path):
    config, path = narrow_config(MODELS["faster"][0], FEWER), tmp_path / "model.onnx"
    model = seeded(config)
    state = {key: value for key, value in model.state_dict().items() if "rpn_head" not in key}
    torch.save({"state_dict": state}, tmp_path / "weights.pth")
    fast = narrow_config("fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py")
    fast.dump(tmp_path / "config.py")
    command = ["export", f"mmdet:{tmp_path}/config.py", "--weights", tmp_path / "weights.pth"]
    command += ["-o", path, "--exporter", "torchscript", "--outputs", "class_scores,embeddings"]
    assert "--given-boxes" in cli.fails(*command)
    cli.succeeds(*command, "--given-boxes", "--min-size", "192", "--max-size", "288")
    assert_follows(path, model, config, some_boxes(WIDE))
