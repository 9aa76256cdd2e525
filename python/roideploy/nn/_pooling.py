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
    """As `torchvision.ops.RoIPool`."""

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ops.roi_pool(input, rois, self.output_size, float(self.spatial_scale))


class PSRoIPool(Scaled, _torchvision.PSRoIPool):
    """As `torchvision.ops.PSRoIPool`."""

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ops.ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))


class Sampled(Scaled):
    def __init__(self, output_size: Size, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = plain(sampling_ratio)

    def _grid(self) -> tuple[Size, float, int]:
        return self.output_size, float(self.spatial_scale), self.sampling_ratio


class PSRoIAlign(Sampled, _torchvision.PSRoIAlign):
    """As `torchvision.ops.PSRoIAlign`."""

    def forward(self, input: Tensor, rois: Boxes) -> Tensor:
        return ops.ps_roi_align(input, rois, *self._grid())


class RoIAlign(Sampled, _torchvision.RoIAlign):
    """As `torchvision.ops.RoIAlign`. `mode="max"` keeps each bin's greatest sample, as in mmcv.

    A call that only `mmcv.ops.RoIAlign` takes means what it does there, and so aligns by default.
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
        return ops.roi_align(input, rois, *self._grid(), bool(self.aligned), mode=self.mode)


class RoIAlignRotated(Sampled):
    """As `mmcv.ops.RoIAlignRotated`."""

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
        return ops.roi_align_rotated(input, rois, *self._grid(), self.aligned, self.clockwise)
