r"""Deformable R-FCN, whose pooling predicts an offset and a weight for each bin.

roideploy export examples/deformable_rfcn.py:build --random-weights -o deformable.onnx \
    --dynamic image:0,2,3 rois:0
"""

from backbone import CHANNELS, CLASSES, SCALE, example_inputs, trunk
from torch import Tensor, nn

from roideploy.nn import DCNPooling

BINS = 7


class Branch(nn.Module):
    """Position-sensitive maps, pooled and then averaged to `outputs` numbers a box."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.maps = nn.Conv2d(CHANNELS, outputs * BINS * BINS, 1)
        self.pool = DCNPooling(
            SCALE, BINS, outputs, no_trans=False, group_size=BINS, trans_std=0.1, deform_fc_dim=256
        )

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        pooled: Tensor = self.pool(self.maps(features), rois)
        return pooled.mean((2, 3))


class DeformableRFCN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = trunk()
        self.classify = Branch(CLASSES)
        self.regress = Branch(4)

    def forward(self, image: Tensor, rois: Tensor) -> dict[str, Tensor]:
        features = self.trunk(image)
        return {
            "scores": self.classify(features, rois).softmax(1),
            "deltas": self.regress(features, rois),
        }


def build() -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    return DeformableRFCN(), example_inputs()
