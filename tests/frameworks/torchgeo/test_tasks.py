"""torchgeo's own tasks, which take four bands at the photo's own size."""

import numpy as np
import pytest
import torch
from torchgeo.trainers import InstanceSegmentationTask, ObjectDetectionTask

import roideploy
from roideploy_export import export
from support.detectors import PHOTOS
from support.frameworks import seed
from support.partners import assert_partners


@pytest.mark.parametrize("kind", [ObjectDetectionTask, InstanceSegmentationTask])
def test_a_task(kind, tmp_path):
    backbone = "resnet18" if kind is ObjectDetectionTask else "resnet50"
    task = kind(backbone=backbone, weights=None, in_channels=4, num_classes=4).eval()
    task.model.rpn._post_nms_top_n["testing"] = 50
    task.model.roi_heads.detections_per_img = 10
    photos = [np.dstack([photo, photo[::-1, :, 0]])[::2, ::2] for photo in PHOTOS.values()]

    @torch.no_grad()
    def predict(photo):
        (found,) = task(torch.tensor(photo).permute(2, 0, 1)[None] / 255)
        return {name: rows.numpy() for name, rows in found.items()}

    seed(task.model, lambda: predict(photos[0]))
    export(task, photos[0], tmp_path / "model.onnx", exporter="torchscript")
    detector = roideploy.Detector(tmp_path / "model.onnx")
    for photo in photos:
        expected = predict(photo)
        assert len(expected["boxes"]) == 10
        assert_partners(detector(photo), expected)
