r"""R-FCN, on torchvision's own position-sensitive pooling, unmodified.

roideploy export examples/rfcn.py:build --random-weights -o rfcn.onnx \
    --dynamic image:0,2,3 rois:0
"""

from backbone import CHANNELS, CLASSES, SCALE, example_inputs, trunk
from torch import Tensor, nn
from torchvision.ops import PSRoIAlign, PSRoIPool

BINS = 7


class RFCN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = trunk()
        self.score_maps = nn.Conv2d(CHANNELS, CLASSES * BINS * BINS, 1)
        self.box_maps = nn.Conv2d(CHANNELS, 4 * BINS * BINS, 1)
        self.score_pool = PSRoIPool(BINS, SCALE)
        self.box_pool = PSRoIAlign(BINS, SCALE, sampling_ratio=2)

    def forward(self, image: Tensor, rois: Tensor) -> dict[str, Tensor]:
        features = self.trunk(image)
        votes = self.score_pool(self.score_maps(features), rois).mean((2, 3))
        deltas = self.box_pool(self.box_maps(features), rois).mean((2, 3))
        return {"scores": votes.softmax(1), "deltas": deltas}


def build() -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    return RFCN(), example_inputs()
