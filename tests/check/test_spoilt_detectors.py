"""Spoils the file or the model of a trained detector, in one way at a time. Each must be caught."""

import json

import numpy as np
import onnx_ir as ir
import pytest
import torch
from PIL import Image
from torchvision.models.detection import roi_heads, transform

import roideploy_export
from roideploy_export._check.tensors import MismatchError
from support import checking, cli, detectors, shapes, spoiling
from support.spoiling import changing_attribute, changing_value, changing_weight

PHOTO = shapes.picture(3)[0]


def first_rows(count, value, elsewhere=0):
    """Broadcasts over the 20 rows of each image."""
    return np.where(np.arange(20) < count, value, elsewhere)


def changing_setting(name, value):
    def spoil(model):
        settings = json.loads(model.metadata_props["roideploy.detector"])
        model.metadata_props["roideploy.detector"] = json.dumps(settings | {name: value})

    return spoil


def swapping_the_best_two(model):
    for name in ("boxes", "scores", "labels", "masks"):
        changing_value(name, "Gather", [1, 0, *range(2, 20)], np.int64, axis=1)(model)


def raising_the_score_threshold(model):
    (node,) = [n for n in model.graph if n.op_type == "Greater" and spoiling.constant(n) == 0.05]
    node.replace_input_with(1, spoiling.initializer(model, np.float32(0.995)))


SPOILT_FILES = {
    "the best box moves by 40 pixels": changing_value("boxes", "Add", first_rows(1, 40)[:, None]),
    "the best box moves by a pixel": changing_value("boxes", "Add", first_rows(1, 1)[:, None]),
    "three boxes are NaN": changing_value("boxes", "Add", first_rows(3, np.nan)[:, None]),
    "two labels are wrong": changing_value("labels", "Add", first_rows(2, 1)),
    "a score is 1% low": changing_value("scores", "Mul", first_rows(1, 0.99, 1)),
    "a score is infinite": changing_value("scores", "Add", first_rows(1, np.inf)),
    "the count is one short": changing_value("count", "Sub", 1),
    "the count is one over": changing_value("count", "Add", 1),
    "the padding has boxes": changing_value("boxes", "Add", first_rows(19, 0, 5)[:, None]),
    "one mask is empty": changing_value("masks", "Mul", first_rows(1, 0, 1)[:, None, None]),
    "the masks are mirrored": changing_value(
        "masks", "Gather", range(27, -1, -1), np.int64, axis=3
    ),
    "a detection comes twice": changing_value(
        "stage.detections.boxes", "Gather", [0, 0, *range(2, 20)], np.int64, axis=1
    ),
    "the backbone is 2% off": changing_value("stage.maps.0", "Mul", 1.02, before=True),
    "the proposals move by a pixel": changing_value("stage.proposals.boxes", "Add", 1, before=True),
    "the best proposals are lost": changing_value(
        "stage.proposals.groups", "Min", np.where(np.arange(50) < 25, -1, 9), before=True
    ),
    "a bias of the box head is lost": changing_weight("cls_score.bias", 0),
    "the mask head is 5% off": changing_weight("conv5_mask.weight", 1.05),
    "pooling is aligned": changing_attribute("MultiScaleRoIAlign", 0, "aligned", 1),
    "masks get one sample a bin": changing_attribute("MultiScaleRoIAlign", 1, "sampling_ratio", 1),
    "a level takes other boxes": changing_attribute(
        "MultiScaleRoIAlign", 0, "level_areas", [100.0, 400.0]
    ),
    "proposals suppress more": changing_attribute("PaddedNMS", 0, "iou_threshold", 0.3),
    "detections suppress less": changing_attribute("PaddedNMS", 1, "iou_threshold", 0.9),
    "the score threshold is higher": raising_the_score_threshold,
    "the mean is another": changing_setting("mean", [0.5, 0.5, 0.5]),
    "the greatest size is another": changing_setting("max_size", 200),
    "the best two are swapped": swapping_the_best_two,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spoilt")
    path = folder / "right.onnx"
    roideploy_export.export(shapes.trained(), None, path, exporter="torchscript", check=False)
    for seed in (3, 4, 5):
        Image.fromarray(shapes.picture(seed)[0]).save(folder / f"{seed}.png")
    return folder


def check(model, path):
    return checking.check(model, path, [PHOTO])


def test_the_file_that_is_not_spoilt_passes(folder):
    ir.save(ir.load(folder / "right.onnx"), folder / "copy.onnx")
    tally, largest = check(shapes.trained(), folder / "copy.onnx")
    assert largest < 1e-4
    assert tally.totals["the final detections"].paired > 20
    printed = cli.succeeds(
        "verify", folder / "right.onnx", folder / "copy.onnx", "--example", folder
    )
    count = sum(
        len(detectors.stock_detections(shapes.trained(), shapes.picture(seed)[0])[0]["boxes"])
        for seed in (3, 4, 5)
    )
    assert f"{count} compared, {count} paired, 0 excused" in printed.out


@pytest.mark.parametrize("how", SPOILT_FILES)
def test_a_spoilt_file(how, folder):
    model = ir.load(folder / "right.onnx")
    SPOILT_FILES[how](model)
    ir.save(model, folder / "spoilt.onnx")
    with pytest.raises(MismatchError, match="disagrees with PyTorch") as caught:
        check(shapes.trained(), folder / "spoilt.onnx")
    assert "the file fails" not in str(caught.value)
    if how != "the best two are swapped":  # their scores tie
        paths = (folder / "right.onnx", folder / "spoilt.onnx")
        assert "the models disagree" in cli.fails("verify", *paths, "--example", folder)


def subclassing(part, **methods):
    part.__class__ = type("Own", (type(part),), methods)


def one_more_filter(model):
    def postprocess_detections(self, *arguments):
        found = roi_heads.RoIHeads.postprocess_detections(self, *arguments)
        wide = [boxes[:, 2] - boxes[:, 0] > 20 for boxes in found[0]]
        return [[rows[keep] for rows, keep in zip(part, wide, strict=True)] for part in found]

    subclassing(model.roi_heads, postprocess_detections=postprocess_detections)


def never_shrinking(model):
    def resize(self, image, target=None):
        if min(image.shape[-2:]) >= self.min_size[-1]:
            return image, target
        return transform.GeneralizedRCNNTransform.resize(self, image, target)

    subclassing(model.transform, resize=resize)


def fewer_proposals(model):
    def keep_forty(_module, _inputs, output):
        return [boxes[:40] for boxes in output[0]], output[1]

    model.rpn.register_forward_hook(keep_forty)


def shifted_anchors(model):
    stock = model.rpn.anchor_generator.grid_anchors
    model.rpn.anchor_generator.grid_anchors = lambda *given: [a + 2 for a in stock(*given)]


def binary_masks(model):
    def binarise(_module, _inputs, output):
        return [found | {"masks": found["masks"].round()} for found in output]

    model.register_forward_hook(binarise)


def one_more_result(model):
    def forward(self, images):
        return [found | {"areas": found["masks"].sum((1, 2, 3))} for found in stock(self, images)]

    stock = type(model).forward
    subclassing(model, forward=forward)


def flipped_input(model):
    def to_bgr(_module, inputs):
        return [image.flip(0) for image in inputs[0]], *inputs[1:]

    model.transform.register_forward_pre_hook(to_bgr)


def scaled_pooling(model):
    model.roi_heads.box_roi_pool.register_forward_hook(lambda _m, _i, output: output * 1.1)


@pytest.mark.parametrize(
    ("spoil", "name", "stage"),
    [
        (one_more_filter, "Own.postprocess_detections", "the choice of detections.*PyTorch"),
        (never_shrinking, "Own.resize", "the resized image"),
        (fewer_proposals, "the hook keep_forty on rpn", "the choice of proposals.*PyTorch drops"),
        (shifted_anchors, "rpn.anchor_generator.grid_anchors", "the choice of proposals"),
        (binary_masks, "the hook binarise on model", "the results"),
        (one_more_result, "Own.forward", "the results.*areas"),
        (flipped_input, "the hook to_bgr on transform", "the resized image"),
        (scaled_pooling, "on roi_heads.box_roi_pool", "the box head"),
    ],
)
def test_a_model_with_logic_of_its_own_is_found_by_reading_and_by_running(
    spoil, name, stage, folder
):
    model = shapes.trained()
    spoil(model)
    with pytest.raises(ValueError, match=f"would leave out .*{name}"):
        roideploy_export.export(model, None, folder / "own.onnx")
    with pytest.raises(MismatchError, match=stage):
        check(model, folder / "right.onnx")


def test_what_is_patched_into_torchvision_is_found(folder, monkeypatch):
    stock = roi_heads.maskrcnn_inference
    monkeypatch.setattr(roi_heads, "maskrcnn_inference", lambda x, labels: stock(2 * x, labels))
    with pytest.raises(MismatchError, match="the head for masks"):
        check(shapes.trained(), folder / "right.onnx")
    monkeypatch.setattr(transform.GeneralizedRCNNTransform, "normalize", lambda _, x: 2 * x)
    with pytest.raises(ValueError, match=r"GeneralizedRCNNTransform\.normalize"):
        roideploy_export.export(shapes.trained(), None, folder / "own.onnx")


def test_a_model_that_finds_nothing_still_has_its_masks_checked(folder):
    model = shapes.trained()
    model.roi_heads.box_predictor.cls_score.bias.data[0] += 100
    with pytest.warns(UserWarning, match="no final detection was"):
        report = roideploy_export.export(model, None, folder / "blind.onnx", exporter="torchscript")
    assert report.checked["the final detections"] == "nothing to compare"
    paths = [folder / "blind.onnx"] * 2
    assert "nothing was compared" in cli.fails("verify", *paths, "--example", folder)
    model.roi_heads.mask_predictor.mask_fcn_logits.bias.data += 0.1
    with pytest.raises(MismatchError, match="the head for masks"):
        check(model, folder / "blind.onnx")


class Branching(torch.nn.Module):
    def __init__(self, backbone, is_rare):
        super().__init__()
        self.backbone, self.is_rare = backbone, is_rare

    def forward(self, images):
        if self.is_rare(*images.shape):
            images = images * 1.1
        return self.backbone(images)


@pytest.mark.parametrize(
    ("is_rare", "case"),
    [
        (lambda _b, _c, height, _w: height < 64, "a wide strip"),
        (lambda _b, _c, _h, width: width < 64, "a tall strip"),
        (lambda _b, _c, height, _w: height > 200, "a tall picture"),
        (lambda _b, _c, _h, width: width > 200, "a large, wide picture"),
        (lambda batch, *_: batch == 1, "a large, wide picture"),
    ],
)
def test_a_branch_on_a_size_is_caught(is_rare, case, tmp_path):
    model = shapes.trained()
    model.backbone = Branching(model.backbone, is_rare)
    with pytest.raises(MismatchError, match=f"{case}.*the backbone"):
        roideploy_export.export(model, None, tmp_path / "m.onnx", exporter="torchscript")


def test_a_keypoint_in_another_place(tmp_path, monkeypatch):
    model = detectors.small("keypoint")
    roideploy_export.export(model, None, tmp_path / "m.onnx", exporter="torchscript", check=False)
    stock = roi_heads.heatmaps_to_keypoints

    def move_one(maps, boxes):
        points, scores = stock(maps, boxes)
        points[-1:, 2, 0] += 3
        return points, scores

    monkeypatch.setattr(roi_heads, "heatmaps_to_keypoints", move_one)
    with pytest.raises(MismatchError, match="the results in the photo's pixels"):
        check(model, tmp_path / "m.onnx")


@pytest.mark.parametrize("fp16", [False, True])
def test_weights_that_are_no_numbers(fp16, tmp_path):
    model = shapes.trained()
    weight = model.backbone.fpn.layer_blocks[0][0].weight.data
    options = {"exporter": "torchscript", "fp16": fp16}
    weight[0, 0, 0, 0] = torch.inf
    with pytest.raises(MismatchError, match="NaN or infinite"):
        roideploy_export.export(model, None, tmp_path / "m.onnx", **options)
    weight[0, 0, 0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"NaN in backbone\.fpn\.layer_blocks\.0"):
        roideploy_export.export(model, None, tmp_path / "m.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("fp16", "threshold"), [(False, 0.3), (True, 0.9)])
def test_verify_does_not_take_a_higher_threshold_for_ties(fp16, threshold, folder, tmp_path):
    model, path = shapes.trained(box_score_thresh=threshold), tmp_path / "m.onnx"
    roideploy_export.export(model, None, path, exporter="torchscript", fp16=fp16, check=False)
    pictures = [shapes.picture(seed)[0] for seed in range(24)]
    everything = detectors.stock_detections(shapes.trained(), *pictures)
    losing = [
        n
        for n, found in enumerate(everything)
        if ((found["scores"] > 0.1) & (found["scores"] < threshold)).any()
    ]
    assert len(losing) >= 3
    for n in losing[:3]:
        Image.fromarray(pictures[n]).save(tmp_path / "photo.png")
        example = ("--example", tmp_path / "photo.png")
        assert "the file lacks row" in cli.fails("verify", folder / "right.onnx", path, *example)


def test_verify_misses_the_settings(folder):
    model = ir.load(folder / "right.onnx")
    model.metadata_props.clear()
    ir.save(model, folder / "bare.onnx")
    assert "settings are missing" in cli.fails(
        "verify", folder / "right.onnx", folder / "bare.onnx"
    )
