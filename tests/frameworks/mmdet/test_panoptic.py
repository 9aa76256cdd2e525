"""Panoptic FPN gives mmdetection's segments."""

import numpy as np
import pytest
import torch

import roideploy
from frameworks.mmdet.models import predictor
from frameworks.mmdet.test_families import narrow_model
from roideploy_export import export
from support.detectors import PHOTOS
from support.partners import assert_same_segments
from support.scored import assert_segments_scored_and_quantized


@pytest.mark.parametrize("end_to_end", [False, True])
def test_the_segments(end_to_end, tmp_path):
    (model, config), path = narrow_model("panoptic"), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", end_to_end=end_to_end)
    predict = predictor(model, config)
    for photo in PHOTOS.values():
        predict(photo)
        ids = predict.sample.pred_panoptic_seg.sem_seg[0].numpy()
        labels, count = np.where(ids == 10, -1, ids % 1000), len({*ids.ravel()} - {10})
        assert_same_segments(roideploy.Detector(path)(photo), labels, count)


def test_eval_and_int8(tmp_path):
    model, config = narrow_model("panoptic")
    torch.save({"state_dict": model.state_dict()}, tmp_path / "weights.pth")
    config.test_dataloader.dataset.metainfo = {"classes": list("abcdefghij")}
    config.dump(tmp_path / "config.py")
    source = (f"mmdet:{tmp_path}/config.py", "--weights", tmp_path / "weights.pth")
    assert_segments_scored_and_quantized(tmp_path, PHOTOS["tall"], *source)
