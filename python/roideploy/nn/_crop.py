"""The modules of longcw/RoIAlign.pytorch."""

import torch
from torch import Tensor

from roideploy import ops
from roideploy.nn._pooling import Printed
from roideploy.ops import _rois


class CropAndResize(Printed):
    """TensorFlow's crop: a box is y1, x1, y2, x2, in which 1 is the last pixel."""

    def __init__(self, crop_height: int, crop_width: int, extrapolation_value: float = 0) -> None:
        super().__init__()
        self.crop_height = crop_height
        self.crop_width = crop_width
        self.extrapolation_value = extrapolation_value

    def forward(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        size = (self.crop_height, self.crop_width)
        return ops.crop_and_resize(
            image, boxes, box_ind, size, "bilinear", self.extrapolation_value
        )


class CropRoIAlign(CropAndResize):
    """That project's `RoIAlign`: a crop whose boxes are x1, y1, x2, y2 in feature pixels."""

    def __init__(
        self,
        crop_height: int,
        crop_width: int,
        extrapolation_value: float = 0,
        transform_fpcoor: bool = True,
    ) -> None:
        super().__init__(crop_height, crop_width, extrapolation_value)
        self.transform_fpcoor = transform_fpcoor

    def _normalise(self, start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
        if not self.transform_fpcoor:
            return start / (size - 1), end / (size - 1)
        spacing = (end - start) / bins
        first = (start + spacing / 2 - 0.5) / (size - 1)
        return first, first + spacing * (bins - 1) / (size - 1)

    def forward(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and (image.ndim != 4 or boxes.shape[1:] != (4,)):
            raise ValueError(
                f"CropRoIAlign: image and boxes have the shapes {list(image.shape)} and "
                f"{list(boxes.shape)}, but must be [N,C,H,W] and [K,4]"
            )
        x1, y1, x2, y2 = _rois(boxes, image).split(1, dim=1)
        top, bottom = self._normalise(y1, y2, self.crop_height, image.shape[2])
        left, right = self._normalise(x1, x2, self.crop_width, image.shape[3])
        return super().forward(image, torch.cat([top, left, bottom, right], dim=1), box_ind)
