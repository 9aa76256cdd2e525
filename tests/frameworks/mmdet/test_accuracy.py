"""`eval` and `quantize` on the models of mmdetection and mmrotate."""

import pytest
import torch

from frameworks.mmdet.models import MASK_RCNN, narrow_config, seeded
from support.detectors import TALL
from support.scored import assert_scored_and_quantized

MODELS = {
    "mmdet": (MASK_RCNN, ["bbox", "segm"]),
    "mmrotate": ("oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py", ["bbox"]),
}


@pytest.mark.parametrize("framework", MODELS)
def test_a_model_and_its_files_are_scored_alike(framework, tmp_path):
    name, kinds = MODELS[framework]
    config = narrow_config(name, {"model.test_cfg.rpn.nms_pre": 300}, framework)
    torch.save({"state_dict": seeded(config).state_dict()}, tmp_path / "weights.pth")
    config.dump(tmp_path / "config.py")
    source = (f"{framework}:{tmp_path}/config.py", "--weights", tmp_path / "weights.pth")
    assert assert_scored_and_quantized(tmp_path, TALL, *source) == kinds
