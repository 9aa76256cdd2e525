"""Files that take the caller's boxes, against torchvision's heads."""

import json
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from torchvision.models.detection import roi_heads, transform

import roideploy
from roideploy._serving.answers import BadRequestError, Request, answer
from roideploy_export import evaluate, export, quantize
from roideploy_export._detectors import graph
from support import cli, coco, shapes, stand_in_cuda
from support.box_heads import OUTPUTS, assert_labelled, some_boxes, watching
from support.detectors import TALL, WIDE, small, to_tensor

GIVEN = {"exporter": "torchscript", "given_boxes": True, "outputs": OUTPUTS}
PHOTO, TRUTH = shapes.picture(3, 150, 200)


@torch.no_grad()
def by_torchvision(model, photo, boxes):
    """The class scores, the embeddings, and the masks or keypoints."""
    heads, size, boxes = model.roi_heads, photo.shape[:2], torch.tensor(boxes)
    images, (target,) = model.transform([to_tensor(photo)], [{"boxes": boxes}])
    pooling = model.backbone(images.tensors), [target["boxes"]], images.image_sizes
    with watching(heads.box_predictor.cls_score) as calls:
        heads.box_predictor(heads.box_head(heads.box_roi_pool(*pooling)))
    ((embeddings, logits),) = calls
    if heads.has_mask():
        channels = heads.mask_predictor(heads.mask_head(heads.mask_roi_pool(*pooling)))
        (masks,) = roi_heads.maskrcnn_inference(channels, [logits[:, 1:].argmax(1) + 1])
        further = {"masks": roi_heads.paste_masks_in_image(masks, boxes, size)}
    else:
        maps = heads.keypoint_predictor(heads.keypoint_head(heads.keypoint_roi_pool(*pooling)))
        (points,), _ = roi_heads.keypointrcnn_inference(maps, [target["boxes"]])
        further = {"keypoints": transform.resize_keypoints(points, images.image_sizes[0], size)}
    return logits.softmax(1), embeddings, further


def assert_follows(detector, model, photo, boxes):
    found, (scores, embeddings, further) = (
        detector(photo, boxes),
        by_torchvision(model, photo, boxes),
    )
    assert_labelled(found, boxes, scores, embeddings, first_label=1)
    for name, wanted in further.items():
        errors = np.abs(found[name] - wanted.numpy())
        assert errors.max() < 2e-3 if name == "masks" else np.mean(errors < 0.1) > 0.97


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("given") / "model.onnx"
    export(shapes.trained(), PHOTO, path, class_names=shapes.CLASS_NAMES, **GIVEN)
    return path


@pytest.fixture(scope="module")
def detector(path):
    return roideploy.Detector(path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    truth = coco.write_data_set(folder, [shapes.picture(n) for n in range(20)], shapes.CLASS_NAMES)
    return folder / "truth.json", folder / "photos", truth


def test_each_box_gets_its_class_and_its_mask(path, detector):
    found = detector(PHOTO, boxes=TRUTH["boxes"])
    assert found["labels"].tolist() == TRUTH["labels"].tolist()
    assert ((found["masks"][:, 0] > 0.5) != TRUTH["masks"]).sum() < 0.15 * TRUTH["masks"].sum()
    odd = np.float32([[-20, -9, 60, 70], [150, 100, 230, 170], [30, 30, 30, 30], [5, 5, 9, 9]] * 2)
    assert_follows(detector, shapes.trained(), PHOTO, np.vstack([some_boxes(PHOTO), odd]))
    assert not any("NMS" in node.op_type for node in onnx.load(path).graph.node)
    assert not any("rpn" in weight.name for weight in onnx.load(path).graph.initializer)


@pytest.mark.parametrize("count", [0, 1, 32, 513])
def test_any_number_of_boxes(path, detector, count):
    boxes = some_boxes(PHOTO, count)
    found = roideploy.Detector(path, masks="rle")(PHOTO, torch.tensor(boxes) if count else [])
    assert {len(rows) for rows in found.values()} == {count}
    assert_allclose(found["embeddings"][-3:], detector(PHOTO, boxes[-3:])["embeddings"], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("keypoint", {"end_to_end": True}),
        ("mask", {"end_to_end": True, "portable": True}),
        ("keypoint", {"exporter": "dynamo"}),
    ],
    ids=["end to end", "portable", "dynamo"],
)
def test_other_kinds_of_file(kind, options, tmp_path):
    model, path = small(kind, thin=True), tmp_path / "model.onnx"
    export(model, None, path, **GIVEN | options)
    for photo in (WIDE, TALL):
        assert_follows(roideploy.Detector(path), model, photo, some_boxes(photo))
    assert "paired" in cli.succeeds("verify", path, path).out


def test_half_precision_builds_and_stays_on_the_device(tmp_path):
    export(
        shapes.trained(), PHOTO, path := tmp_path / "half.onnx", fp16=True, end_to_end=True, **GIVEN
    )
    found = roideploy.Detector(path)(PHOTO, TRUTH["boxes"])
    assert found["labels"].tolist() == TRUTH["labels"].tolist()
    stand_in_cuda.assert_stays_on_the_device(path)
    printed = cli.succeeds("engine", path, "-o", tmp_path / "half.engine", "--max-batch", "2").out
    assert "given_boxes" in printed


def test_lists_and_streams(detector):
    photos, boxes = [PHOTO, PHOTO[::-1], PHOTO], [some_boxes(PHOTO, n) for n in (3, 0, 5)]
    alone = [detector(*each)["scores"].tolist() for each in zip(photos, boxes, strict=True)]
    assert [found["scores"].tolist() for found in detector(photos, boxes)] == alone
    stream = detector.stream(iter(photos), boxes=iter(boxes[:2]))
    assert [next(stream)["scores"].tolist() for _ in range(2)] == alone[:2]
    with pytest.raises(ValueError, match="more or fewer"):
        next(stream)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (None, "give it boxes"),
        ([1, 2, 30, 40], r"shape \[4\]"),
        ([[1, 2, 30, 40, 0.9]], r"must be \[N,4\]"),
        ([[1, 2, 30, 40], [1, 2]], "must be numbers"),
        ([[1, 2, 30, 40], [50, 60, 20, 20]], "box 1.*negative side"),
        ([[1, 2, np.nan, 40]], "NaN"),
        ([[1, 2, 1e9, 40]], "far outside"),
    ],
)
def test_wrong_boxes(detector, boxes, message):
    with pytest.raises(ValueError, match=message):
        detector(PHOTO, boxes)


def test_no_option_drops_a_row(path):
    for options, message in (({"score_threshold": 0.5}, "select"), ({"tile": 99}, "no tile")):
        with pytest.raises(ValueError, match=message):
            roideploy.Detector(path, **options)


def test_the_check_finds_a_wrong_class(tmp_path):
    label = graph.DetectorGraph.label

    def always_the_first(*arguments):
        rows, others = label(*arguments)
        return rows._replace(groups=rows.groups.clamp(max=1)), others

    spoilt = mock.patch.object(graph.DetectorGraph, "label", always_the_first)
    with spoilt, pytest.raises(RuntimeError, match="scores of the labels"):
        export(small("faster", thin=True), None, tmp_path / "model.onnx", **GIVEN)


def test_the_commands_take_boxes_from_annotations(path, data, tmp_path):
    annotations, photos, truth = data
    assert "--boxes" in cli.fails("detect", path, photos, "-o", tmp_path)
    cli.succeeds("detect", path, photos, "-o", tmp_path, "--boxes", annotations, "--no-draw")
    found = json.loads((tmp_path / "detections.json").read_text())["annotations"]
    assert sorted(each["bbox"] for each in found) == sorted(e["bbox"] for e in truth["annotations"])
    scores = evaluate(path, annotations, photos)
    assert scores["bbox"]["AP"] == scores["bbox"]["AP50"] > 0.9
    with pytest.raises(ValueError, match="--annotations"):
        quantize(path, tmp_path / "int8.onnx", photos)
    report = quantize(path, tmp_path / "int8.onnx", photos, annotations=annotations, max_loss=0.1)
    assert [figure.name for figure in report.figures][:2] == ["bbox AP", "segm AP"]
    assert "ms" in cli.succeeds("bench", path, "--seconds", "0.01").out


def test_the_served_model(path, data, tmp_path):
    cli.succeeds("triton", path, "-o", tmp_path, "--takes", "photos")
    assert '"given_boxes"' in (tmp_path / "model" / "config.pbtxt").read_text()
    detector, photo = roideploy.Detector(path, masks="rle"), min(data[1].iterdir())
    boxes = some_boxes(PHOTO[:120, :150])
    requests = [Request([photo.read_bytes()], None, each[None]) for each in (-boxes, boxes)]
    error, outputs = answer(detector, requests)
    assert isinstance(error, BadRequestError)
    assert outputs["scores"][0].tolist() == detector(photo, boxes)["scores"].tolist()
