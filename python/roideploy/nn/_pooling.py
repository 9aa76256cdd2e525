"""The modules of torchvision and mmcv that only hold a function's arguments."""

import inspect

from torch import Tensor, nn

from roideploy import ops
from roideploy.ops import _Boxes, _Size


class Printed(nn.Module):
    """Prints the constructor's arguments, which it keeps under their own names."""

    def extra_repr(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if name in vars(self)]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class Scaled(Printed):
    def __init__(self, output_size: _Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale


class RoIPool(Scaled):
    """As `torchvision.ops.RoIPool`."""

    def forward(self, input: Tensor, rois: _Boxes) -> Tensor:
        return ops.roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIPool(Scaled):
    """As `torchvision.ops.PSRoIPool`."""

    def forward(self, input: Tensor, rois: _Boxes) -> Tensor:
        return ops.ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


class Sampled(Scaled):
    def __init__(self, output_size: _Size, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def _grid(self) -> tuple[_Size, float, int]:
        return self.output_size, self.spatial_scale, self.sampling_ratio


class PSRoIAlign(Sampled):
    """As `torchvision.ops.PSRoIAlign`."""

    def forward(self, input: Tensor, rois: _Boxes) -> Tensor:
        return ops.ps_roi_align(input, rois, *self._grid())


class RoIAlign(Sampled):
    """As `torchvision.ops.RoIAlign`. `mode="max"` keeps each bin's greatest sample, as in mmcv."""

    def __init__(
        self,
        output_size: _Size,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
        *,
        mode: str = "avg",
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio)
        self.aligned = aligned
        self.mode = mode

    def forward(self, input: Tensor, rois: _Boxes) -> Tensor:
        return ops.roi_align(input, rois, *self._grid(), self.aligned, mode=self.mode)


class RoIAlignRotated(Sampled):
    """As `mmcv.ops.RoIAlignRotated`."""

    def __init__(
        self,
        output_size: _Size,
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio)
        self.aligned = aligned
        self.clockwise = clockwise

    def forward(self, input: Tensor, rois: _Boxes) -> Tensor:
        return ops.roi_align_rotated(input, rois, *self._grid(), self.aligned, self.clockwise)
