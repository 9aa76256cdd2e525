r"""An ImageNet ResNet-18 that labels any boxes of a photo from one pass over it.

roideploy export examples/region_classifier.py:build --random-weights -o regions.onnx \
    --dynamic image:0,2,3 rois:0
"""

import torch
import torchvision
from backbone import example_inputs
from torch import Tensor, nn


class RegionClassifier(nn.Module):
    """Takes RGB from 0 to 1. `resnet` loads any checkpoint of torchvision's `resnet18`."""

    def __init__(self) -> None:
        super().__init__()
        self.resnet = torchvision.models.resnet18()
        self.pool = torchvision.ops.RoIAlign(7, 1 / 32, sampling_ratio=2, aligned=True)

    def forward(self, image: Tensor, rois: Tensor) -> dict[str, Tensor]:
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            ..., None, None
        ]
        features = (image - mean) / deviation
        for layer in list(self.resnet.children())[:8]:
            features = layer(features)
        return {"scores": self.resnet.fc(self.pool(features, rois).mean((2, 3))).softmax(1)}


def build() -> tuple[RegionClassifier, tuple[Tensor, Tensor]]:
    return RegionClassifier(), example_inputs()
