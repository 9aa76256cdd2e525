r"""A Faster R-CNN head that crops 14×14 and takes 2×2 maxima, as TensorFlow's detectors do.

roideploy export examples/crop_faster_rcnn.py:build --random-weights -o crop.onnx \
    --dynamic image:0,2,3 rois:0
"""

from backbone import CHANNELS, CLASSES, SCALE, example_inputs, trunk
from torch import Tensor, nn

from roideploy.nn import CropRoIAlign

HIDDEN = 256


class CropFasterRCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = trunk()
        self.crop = CropRoIAlign(14, 14)
        self.head = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(CHANNELS * 7 * 7, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
        )
        self.classify = nn.Linear(HIDDEN, CLASSES)
        self.regress = nn.Linear(HIDDEN, 4 * CLASSES)

    def forward(self, image: Tensor, rois: Tensor) -> dict[str, Tensor]:
        crops = self.crop(self.trunk(image), rois[:, 1:] * SCALE, rois[:, 0].int())
        hidden = self.head(crops)
        return {"scores": self.classify(hidden).softmax(1), "deltas": self.regress(hidden)}


def build() -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    return CropFasterRCNN(), example_inputs()
