"""The deformable convolutions of torchvision and of DCNv2."""

import math

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from roideploy._torch.arguments import OptionalTensor
from roideploy.nn import _torchvision
from roideploy.ops import deform_conv2d

_Size = int | tuple[int, int]


class _Convolution(nn.Module):
    """The arguments and the parameters, under the names that both originals give them."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size,
        padding: _Size,
        dilation: _Size,
        groups: int,
        bias: bool,
    ) -> None:
        super().__init__()
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if groups < 1 or channels % groups:
                raise ValueError(f"{name} must be divisible by groups, but is {channels}/{groups}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = _pair(kernel_size)
        self.stride = _pair(stride)
        self.padding = _pair(padding)
        self.dilation = _pair(dilation)
        self.groups = groups
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias: Tensor | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)

    def _initial_bound(self) -> float:
        return 1 / math.sqrt(math.prod(self.weight.shape[1:]))

    def _convolve(self, input: Tensor, offset: Tensor, mask: OptionalTensor) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )

    def extra_repr(self) -> str:
        shown = [str(self.in_channels), str(self.out_channels)]
        usual = {"kernel_size": None, "stride": None, "padding": (0, 0), "dilation": (1, 1)}
        for name, default in (usual | {"groups": 1, "deformable_groups": 1}).items():
            if (value := getattr(self, name, default)) != default:
                shown.append(f"{name}={value}")
        return ", ".join(shown + ["bias=False"] * (self.bias is None))


class DeformConv2d(_Convolution, _torchvision.DeformConv2d):
    """As `torchvision.ops.DeformConv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size = 1,
        padding: _Size = 0,
        dilation: _Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self._initial_bound()
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: OptionalTensor = None) -> Tensor:
        return self._convolve(input, offset, mask)


class DCNv2(_Convolution):
    """DCNv2's modulated convolution, with given offsets and a given mask."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size,
        padding: _Size,
        dilation: _Size = 1,
        deformable_groups: int = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, 1, True)
        if deformable_groups < 1 or in_channels % deformable_groups:
            raise ValueError(
                f"deformable_groups is {deformable_groups}, "
                f"but must divide in_channels, {in_channels}"
            )
        self.deformable_groups = deformable_groups
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self._initial_bound()
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _mask_channels(self) -> int:
        channels: int = self.deformable_groups * self.kernel_size[0] * self.kernel_size[1]
        return channels

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        if not torch.jit.is_tracing():
            torch._assert(
                offset.shape[1] == 2 * self._mask_channels(),
                "DCNv2: offset must have 2 channels for each tap of each of the deformable_groups",
            )
        return self._convolve(input, offset, mask)


class DCN(DCNv2):
    """DCNv2's modulated convolution that predicts its own offsets and mask."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size,
        padding: _Size,
        dilation: _Size = 1,
        deformable_groups: int = 1,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, deformable_groups
        )
        self.conv_offset_mask = nn.Conv2d(
            in_channels, 3 * self._mask_channels(), kernel_size, stride, padding, dilation
        )
        self.init_offset()

    def init_offset(self) -> None:
        """Training starts with no shift, and a mask of one half."""
        for parameter in self.conv_offset_mask.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        predicted = self.conv_offset_mask(input)
        end = 2 * self._mask_channels()
        return self._convolve(input, predicted[:, :end], predicted[:, end:].sigmoid())
