"""`eval` and `quantize` on detectron2's models."""

import pytest
import torch

from frameworks.detectron2.models import MASK_RCNN, narrow_config, seeded
from support.detectors import TALL
from support.scored import assert_scored_and_quantized


@pytest.mark.parametrize(
    ("name", "kind"),
    [(MASK_RCNN, "segm"), ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml", "keypoints")],
)
def test_a_model_and_its_files_are_scored_alike(name, kind, tmp_path):
    config = narrow_config(name)
    torch.save({"model": seeded(config).state_dict()}, tmp_path / "weights.pth")
    (tmp_path / "config.yaml").write_text(config.dump())
    source = (f"detectron2:{tmp_path}/config.yaml", "--weights", tmp_path / "weights.pth")
    assert assert_scored_and_quantized(tmp_path, TALL, *source) == ["bbox", kind]
