"""A small Faster R-CNN on a backbone of timm's.

`fine_tune.py` puts a copy of this file beside the weights and the class names that it writes.
"""

from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn
from torchvision import ops
from torchvision.models import detection

BODIES = {"mobilenet": "mobilenetv3_large_100.ra_in1k", "resnet": "resnet18.a1_in1k"}
MIN_SIZE, MAX_SIZE = 480, 640
LEVELS = ["0", "1", "2"]  # at strides of 8, 16 and 32; the pyramid pools a fourth


class Backbone(nn.Module):
    out_channels = 96

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        body: Any = timm.create_model(
            name, pretrained=pretrained, features_only=True, out_indices=(2, 3, 4)
        )
        self.body = body
        self.pyramid = ops.FeaturePyramidNetwork(
            body.feature_info.channels(),
            self.out_channels,
            ops.feature_pyramid_network.LastLevelMaxPool(),
        )

    def forward(self, images: Tensor) -> Any:
        return self.pyramid(dict(zip(LEVELS, self.body(images), strict=True)))


def build(body: str, classes: int, pretrained: bool = False) -> Any:
    return detection.FasterRCNN(
        Backbone(BODIES[body], pretrained),
        min_size=MIN_SIZE,
        max_size=MAX_SIZE,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(
            ((40,), (100,), (200,), (400,)), ((0.5, 1.0, 2.0),) * 4
        ),
        rpn_pre_nms_top_n_train=500,
        rpn_post_nms_top_n_train=500,
        box_roi_pool=ops.MultiScaleRoIAlign(LEVELS, output_size=7, sampling_ratio=2),
        box_head=detection.faster_rcnn.TwoMLPHead(Backbone.out_channels * 7 * 7, 256),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(256, 1 + classes),
        box_batch_size_per_image=128,
    )


def _class_count() -> int:
    return len(Path(__file__).with_name("classes.txt").read_text("utf-8").splitlines())


def mobilenet() -> Any:
    return build("mobilenet", _class_count())


def resnet() -> Any:
    return build("resnet", _class_count())
