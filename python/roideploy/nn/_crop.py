"""The modules of longcw/RoIAlign.pytorch."""

from typing import Any

import torch
from torch import Tensor

from roideploy import ops
from roideploy._torch.arguments import as_rois, plain
from roideploy.nn._pooling import Printed
from roideploy.nn._spellings import renamed


class CropAndResize(Printed):
    """TensorFlow's crop: a box is y1, x1, y2, x2, in which 1 is the last pixel."""

    def __init__(self, crop_height: int, crop_width: int, extrapolation_value: float = 0) -> None:
        super().__init__()
        self.crop_height = plain(crop_height)
        self.crop_width = plain(crop_width)
        self.extrapolation_value = plain(extrapolation_value)

    def _crop(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        size, outside = (self.crop_height, self.crop_width), float(self.extrapolation_value)
        return ops.crop_and_resize(image, boxes, box_ind, size, "bilinear", outside)

    def forward(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        return self._crop(image, boxes, box_ind)


def _normalise_axis(
    start: Tensor, end: Tensor, bins: int, size: int, centred: bool
) -> tuple[Tensor, Tensor]:
    if not centred:
        return start / (size - 1), end / (size - 1)
    spacing = (end - start) / bins
    first = (start + spacing / 2 - 0.5) / (size - 1)
    return first, first + spacing * (bins - 1) / (size - 1)


@torch.fx.wrap
def _normalise(image: Tensor, boxes: Tensor, rows: int, columns: int, centred: bool) -> Tensor:
    if not torch.jit.is_tracing() and (image.ndim != 4 or list(boxes.shape[1:]) != [4]):
        raise ValueError(
            f"CropRoIAlign: image and boxes have the shapes {list(image.shape)} and "
            f"{list(boxes.shape)}, but must be [N,C,H,W] and [K,4]"
        )
    x1, y1, x2, y2 = as_rois(boxes, image).split(1, dim=1)
    top, bottom = _normalise_axis(y1, y2, rows, image.shape[2], centred)
    left, right = _normalise_axis(x1, x2, columns, image.shape[3], centred)
    return torch.cat([top, left, bottom, right], dim=1)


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
        self.transform_fpcoor = plain(transform_fpcoor)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return super().__call__(*arguments, **renamed(keywords, {"featuremap": "image"}))

    def forward(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        grid = (self.crop_height, self.crop_width, bool(self.transform_fpcoor))
        return self._crop(image, _normalise(image, boxes, *grid), box_ind)
