"""The modules of torchvision and mmcv that only hold a function's arguments."""

import inspect

from torch import Tensor, nn

from roideploy import ops
from roideploy._torch.arguments import Boxes, Size, pair, plain
from roideploy.nn import _torchvision
from roideploy.nn._spellings import takes_mmcv_roi_align, takes_older_mmcv_names


class Printed(nn.Module):
    """Prints the constructor's arguments, which it keeps under their own names.

    A keyword-only one is left out while it has its default, as the originals leave it out.
    """

    def extra_repr(self) -> str:
        values = vars(self)
        return ", ".join(
            f"{name}={values[name]!r}"
            for name, given in inspect.signature(type(self)).parameters.items()
            if name in values
            and (given.kind != given.KEYWORD_ONLY or values[name] != given.default)
        )


class Scaled(Printed):
    def __init__(self, output_size: Size, spatial_scale: float) -> None:
        super().__init__()
        size = plain(output_size)
        self.output_size = size if isinstance(size, (int, tuple, list)) else pair(size)
        self.spatial_scale = plain(spatial_scale)


class RoIPool(Scaled, _torchvision.RoIPool):
    """Pools each box into a grid of bins, each of which is the maximum of whole cells.

    It takes the place of `torchvision.ops.RoIPool`.

    Args:
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
    """

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        """Pools each box, as `roideploy.ops.roi_pool` does.

        Args:
            input: The feature maps, floats `[N,C,H,W]`.
            rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
                pixels. A list with an `[L,4]` tensor of corners for each image also works.

        Returns:
            The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.
        """
        return ops.roi_pool(input, rois, self.output_size, float(self.spatial_scale))


class PSRoIPool(Scaled, _torchvision.PSRoIPool):
    """Pools as R-FCN does: each bin is the mean of whole cells, in channels of its own.

    It takes the place of `torchvision.ops.PSRoIPool`.

    Args:
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
    """

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        """Pools each box, as `roideploy.ops.ps_roi_pool` does.

        Args:
            input: The feature maps, floats `[N,C,H,W]`. C must be a multiple of `Ph*Pw`.
            rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
                pixels. A list with an `[L,4]` tensor of corners for each image also works.

        Returns:
            The pooled features `[K,C/(Ph*Pw),Ph,Pw]`, in the type of `input`.
        """
        return ops.ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))


class Sampled(Scaled):
    def __init__(self, output_size: Size, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = plain(sampling_ratio)

    def _grid(self) -> tuple[Size, float, int]:
        return self.output_size, float(self.spatial_scale), self.sampling_ratio


class PSRoIAlign(Sampled, _torchvision.PSRoIAlign):
    """Pools as an aligned `RoIAlign` does, but each bin reads channels of its own.

    It takes the place of `torchvision.ops.PSRoIAlign`.

    Args:
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
    """

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        """Pools each box, as `roideploy.ops.ps_roi_align` does.

        Args:
            input: The feature maps, floats `[N,C,H,W]`. C must be a multiple of `Ph*Pw`.
            rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
                pixels. A list with an `[L,4]` tensor of corners for each image also works.

        Returns:
            The pooled features `[K,C/(Ph*Pw),Ph,Pw]`, in the type of `input`.
        """
        return ops.ps_roi_align(input, rois, *self._grid())


class RoIAlign(Sampled, _torchvision.RoIAlign):
    """Pools each box into a grid of bins, from bilinear samples.

    It takes the place of `torchvision.ops.RoIAlign` and of `mmcv.ops.RoIAlign`. A call that only
    mmcv's accepts, such as `RoIAlign(7)` or one with `pool_mode`, means what it does there, and so
    aligns by default. A call that both accept is read as torchvision's, and does not.

    Args:
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        aligned: Whether to shift the boxes by -0.5 cells, so that a cell's value lies at its
            centre. Without it, a box is also widened to at least one cell.
        mode: `"avg"` takes the mean of a bin's samples, and `"max"` the greatest, as in mmcv.

    Examples:
        >>> import torch
        >>> from roideploy import nn
        >>> pool = nn.RoIAlign(7, spatial_scale=1 / 16, sampling_ratio=2)
        >>> pool(torch.rand(1, 8, 14, 20), [torch.tensor([[10.0, 20, 150, 120]])]).shape
        torch.Size([1, 8, 7, 7])
        >>> pool.aligned, nn.RoIAlign(7, 1 / 16, 2, pool_mode="avg").aligned
        (False, True)
    """

    __jit_unused_properties__ = ("pool_mode",)
    use_torchvision = False

    @takes_mmcv_roi_align
    def __init__(
        self,
        output_size: Size,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
        *,
        mode: str = "avg",
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio)
        self.aligned = plain(aligned)
        self.mode = mode

    @property
    def pool_mode(self) -> str:
        """mmcv's name for `mode`."""
        return self.mode

    @pool_mode.setter
    def pool_mode(self, mode: str) -> None:
        self.mode = mode

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        """Pools each box, as `roideploy.ops.roi_align` does.

        Args:
            input: The feature maps, floats `[N,C,H,W]`.
            rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
                pixels. A list with an `[L,4]` tensor of corners for each image also works.

        Returns:
            The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.
        """
        return ops.roi_align(input, rois, *self._grid(), bool(self.aligned), mode=self.mode)


class RoIAlignRotated(Sampled):
    """Pools each rotated box into a grid of bins, from the mean of bilinear samples.

    It takes the place of `mmcv.ops.RoIAlignRotated`, whose older keywords `out_size` and
    `sample_num` work too.

    Args:
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        aligned: Whether to shift the boxes by -0.5 cells, so that a cell's value lies at its
            centre. Without it, a box is also widened to at least one cell.
        clockwise: Whether a positive angle turns a box clockwise in the image, as in mmrotate.
            detectron2's angles turn it the other way.
    """

    @takes_older_mmcv_names
    def __init__(
        self,
        output_size: Size,
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(pair(plain(output_size)), float(spatial_scale), int(sampling_ratio))
        self.aligned = bool(aligned)
        self.clockwise = bool(clockwise)

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        """Pools each box, as `roideploy.ops.roi_align_rotated` does.

        Args:
            input: The feature maps, floats `[N,C,H,W]`.
            rois (Tensor | Sequence[Tensor]): Rows `[K,6]` of image index, cx, cy, w, h in image
                pixels, and an angle in radians. A list with an `[L,5]` tensor for each image also
                works.

        Returns:
            The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.
        """
        return ops.roi_align_rotated(input, rois, *self._grid(), self.aligned, self.clockwise)
