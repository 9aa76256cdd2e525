"""The modules of longcw/RoIAlign.pytorch."""

from typing import Any

import torch
from torch import Tensor

from roideploy import ops
from roideploy._torch.arguments import as_rois, plain
from roideploy.nn._pooling import Printed
from roideploy.nn._spellings import renamed


class CropAndResize(Printed):
    """Crops each box and resizes it bilinearly, as TensorFlow does.

    It takes the place of `CropAndResize` in longcw/RoIAlign.pytorch.

    Args:
        crop_height: Ph, the number of samples down each crop.
        crop_width: Pw, the number of samples across each crop.
        extrapolation_value: The value of a sample that lies off the map.
    """

    def __init__(self, crop_height: int, crop_width: int, extrapolation_value: float = 0) -> None:
        super().__init__()
        self.crop_height = plain(crop_height)
        self.crop_width = plain(crop_width)
        self.extrapolation_value = plain(extrapolation_value)

    def _crop(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        size, outside = (self.crop_height, self.crop_width), float(self.extrapolation_value)
        return ops.crop_and_resize(image, boxes, box_ind, size, "bilinear", outside)

    def forward(self, image: Tensor, boxes: Tensor, box_ind: Tensor) -> Tensor:
        """Crops each box, as `roideploy.ops.crop_and_resize` does.

        Args:
            image: The images or feature maps, floats `[N,C,H,W]`.
            boxes: Rows `[K,4]` of y1, x1, y2, x2, with y first. They are shares of the map: 0 is
                its first pixel and 1 its last.
            box_ind: Integers `[K]` that say which image each box is in. A negative one gives zeros.

        Returns:
            The crops `[K,C,Ph,Pw]`, in the type of `image`.
        """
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
    """Crops and resizes boxes that are given in the feature map's own cells.

    It takes the place of `RoIAlign` in longcw/RoIAlign.pytorch, which takes one sample for each bin
    and so differs from torchvision's `RoIAlign`.

    Args:
        crop_height: Ph, the number of samples down each crop.
        crop_width: Pw, the number of samples across each crop.
        extrapolation_value: The value of a sample that lies off the map.
        transform_fpcoor: Whether to sample at the centres of the box's bins, shifted by -0.5 cells.
            Without it, the first and last samples lie on the box's edges.

    Examples:
        >>> import torch
        >>> from roideploy import nn
        >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> nn.CropRoIAlign(2, 2)(image, torch.tensor([[0.0, 0, 4, 4]]), torch.tensor([0]))
        tensor([[[[ 2.5000,  4.5000],
                  [10.5000, 12.5000]]]])
    """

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
        """Crops each box.

        Args:
            image: The feature maps, floats `[N,C,H,W]`. A call may also name them `featuremap`.
            boxes: Rows `[K,4]` of x1, y1, x2, y2, in feature cells and not in image pixels.
            box_ind: Integers `[K]` that say which image each box is in. A negative one gives zeros.

        Returns:
            The crops `[K,C,Ph,Pw]`, in the type of `image`.
        """
        grid = (self.crop_height, self.crop_width, bool(self.transform_fpcoor))
        return self._crop(image, _normalise(image, boxes, *grid), box_ind)
