"""What the example heads share: a ResNet-18 trunk at stride 16, and example inputs."""

import torch
import torchvision
from torch import Tensor, nn

CHANNELS = 256
SCALE = 1 / 16
CLASSES = 21  # Pascal VOC's, and the background


def trunk() -> nn.Module:
    resnet = torchvision.models.resnet18()
    return nn.Sequential(*list(resnet.children())[:7])


def example_inputs() -> tuple[Tensor, Tensor]:
    """An image, and proposals as rows of image index, x1, y1, x2, y2."""
    rois = [[0, 10, 20, 150, 120], [0, 100, 40, 300, 210], [0, 200, 150, 260, 200]]
    return torch.rand(1, 3, 224, 320), torch.tensor(rois, dtype=torch.float32)
