"""Class scores, embeddings and NMS across classes, against torchvision."""

from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from torch import nn

import roideploy
from roideploy_export import export, quantize
from roideploy_export._detectors import graph
from support import cli, shapes, stand_in_cuda
from support.box_heads import OUTPUTS, assert_rows_of_proposals, watching
from support.detectors import WIDE, assert_same, small, stock_detections
from support.mosaics import Mosaic

PHOTO = Mosaic(1, 2).pixels[:, :220]
QUICKLY = {"exporter": "torchscript", "outputs": OUTPUTS}


def assert_follows(path, model, photo=WIDE, **options):
    with watching(model.roi_heads.box_predictor.cls_score) as calls:
        stock_detections(model, photo)
    ((embeddings, logits),) = calls
    assert_rows_of_proposals(
        roideploy.Detector(path, **options)(photo), logits.softmax(1), embeddings
    )


@pytest.fixture(scope="module")
def model():
    return small("faster", thin=True)


@pytest.mark.parametrize("kind", ["plain", "end_to_end", "portable", "dynamo"])
def test_they_are_the_classifiers_own(model, kind, tmp_path):
    options = QUICKLY | {"plain": {}, "dynamo": {"exporter": kind}}.get(kind, {kind: True})
    report = export(model, WIDE, tmp_path / "model.onnx", **options)
    assert report.outputs["embeddings"] == "float32 [batch, 30, 1024]"
    assert {"output class_scores", "output embeddings"} <= report.checked.keys()
    assert_follows(tmp_path / "model.onnx", model)


def test_half_precision_and_int8(tmp_path):
    paths = [tmp_path / f"{name}.onnx" for name in ("plain", "half", "int8")]
    export(shapes.trained(), None, paths[0], check=False, **QUICKLY)
    export(shapes.trained(), PHOTO, paths[1], fp16=True, nms_across_classes=True, **QUICKLY)
    stand_in_cuda.assert_stays_on_the_device(paths[1])
    torchvision.transforms.functional.to_pil_image(PHOTO).save(tmp_path / "a.png")
    quantize(paths[0], paths[2], tmp_path / "a.png", check=False)
    exact, *others = (roideploy.Detector(path)(PHOTO) for path in paths)
    for found in others:
        own = np.abs(found["boxes"] - exact["boxes"][0]).max(1).argmin()
        assert found["embeddings"].dtype == np.float32
        assert np.corrcoef(found["embeddings"][own], exact["embeddings"][0])[0, 1] > 0.9
        assert_allclose(found["class_scores"][own], exact["class_scores"][0], atol=0.05)


def test_the_check_finds_rows_of_other_proposals(model, tmp_path):
    gather = graph.gather

    def from_the_next(rows, indices):
        return gather(rows.roll(1, 1) if rows.shape[-1] == 1024 else rows, indices)

    with (
        mock.patch.object(graph, "gather", from_the_next),
        pytest.raises(RuntimeError, match="output embeddings"),
    ):
        export(model, None, tmp_path / "model.onnx", **QUICKLY)


class Cooled(nn.Module):
    def __init__(self, predictor):
        super().__init__()
        self.predictor = predictor

    def forward(self, features):
        logits, deltas = self.predictor(features)
        return logits / 2, deltas


def test_logits_that_no_layer_returns_have_no_embeddings(tmp_path):
    model = small("faster", thin=True)
    model.roi_heads.box_predictor = Cooled(model.roi_heads.box_predictor)
    with pytest.raises(ValueError, match="no layer with a weight"):
        export(model, None, tmp_path / "model.onnx", **QUICKLY)


def test_nms_across_classes(tmp_path):
    model, path = small("faster", thin=True, box_score_thresh=0.2), tmp_path / "model.onnx"
    export(model, None, path, exporter="torchscript", nms_across_classes=True)
    model.roi_heads.nms_thresh, model.roi_heads.detections_per_img = 1.0, 10**6
    (candidates,) = stock_detections(model, WIDE)
    boxes, scores, labels = (torch.tensor(candidates[k]) for k in ("boxes", "scores", "labels"))
    kept = torchvision.ops.nms(boxes, scores, 0.3)[:30].numpy()
    assert set(kept) != set(torchvision.ops.batched_nms(boxes, scores, labels, 0.3)[:30].tolist())
    assert_same(roideploy.Detector(path)(WIDE), {k: rows[kept] for k, rows in candidates.items()})
    assert "across classes" in cli.succeeds("info", path).out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--outputs", "class_scores,logits"), "no output 'logits'"),
        (("--given-boxes", "--detections", "5"), "leave out --detections"),
        (("--given-boxes", "--nms-across-classes"), "leave out --nms-across-classes"),
    ],
)
def test_wrong_options(options, message, tmp_path):
    source = f"{shapes.FOLDER}/model.py:build"
    assert message in cli.fails("export", source, "-o", tmp_path / "model.onnx", *options)


def test_other_modules_take_none_of_them(tmp_path):
    with pytest.raises(ValueError, match="only for an R-CNN"):
        export(nn.ReLU(), torch.ones(1), tmp_path / "model.onnx", outputs=["embeddings"])
