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
        if self.bias is None:
            shown.append("bias=False")
        return ", ".join(shown)


class DeformConv2d(_Convolution, _torchvision.DeformConv2d):
    """A convolution whose taps are moved by offsets that you give it.

    It takes the place of `torchvision.ops.DeformConv2d`.

    Args:
        in_channels: C, the number of input channels.
        out_channels: O, the number of output channels.
        kernel_size (int | tuple[int, int]): The kernel's height and width `(Kh, Kw)` in taps.
        stride (int | tuple[int, int]): The step between output positions, in input cells.
        padding (int | tuple[int, int]): The cells of zeros on each side of the map.
        dilation (int | tuple[int, int]): The step between the kernel's taps, in input cells.
        groups: The number of groups of channels, as in `torch.nn.Conv2d`. It must divide C and O.
        bias: Whether to add a learned value to each output channel.

    Attributes:
        weight (Tensor): The filters, `[O,C/groups,Kh,Kw]`.
        bias (Tensor | None): The values that are added, `[O]`.

    Examples:
        >>> import torch
        >>> from roideploy import nn
        >>> layer = nn.DeformConv2d(4, 6, kernel_size=3, padding=1)
        >>> offsets = torch.nn.Conv2d(4, 2 * 3 * 3, kernel_size=3, padding=1)
        >>> features = torch.rand(1, 4, 8, 8)
        >>> layer(features, offsets(features)).shape
        torch.Size([1, 6, 8, 8])
    """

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
        """Draws the weight and the bias anew, from the range that `torch.nn.Conv2d` uses."""
        bound = self._initial_bound()
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: OptionalTensor = None) -> Tensor:
        """Convolves, as `roideploy.ops.deform_conv2d` does.

        Args:
            input: The feature maps, floats `[N,C,H,W]`.
            offset: The shifts `[N,G*Kh*Kw*2,Ho,Wo]` in input cells, with y before x for each tap. G
                is the number of offset groups, and must divide C.
            mask (Tensor | None): A factor for each tap, `[N,G*Kh*Kw,Ho,Wo]`, or None.

        Returns:
            The output `[N,O,Ho,Wo]` in the type of `input`, with a plain convolution's size.
        """
        return self._convolve(input, offset, mask)


class DCNv2(_Convolution):
    """A modulated deformable convolution, whose offsets and mask you give it.

    It takes the place of the `DCNv2` module of the DCNv2 project.

    Args:
        in_channels: C, the number of input channels.
        out_channels: O, the number of output channels.
        kernel_size (int | tuple[int, int]): The kernel's height and width `(Kh, Kw)` in taps.
        stride (int | tuple[int, int]): The step between output positions, in input cells.
        padding (int | tuple[int, int]): The cells of zeros on each side of the map.
        dilation (int | tuple[int, int]): The step between the kernel's taps, in input cells.
        deformable_groups: G, the number of groups of input channels that have offsets and a mask of
            their own. It must divide C.

    Attributes:
        weight (Tensor): The filters, `[O,C,Kh,Kw]`.
        bias (Tensor): A value that is added to each output channel, `[O]`.
    """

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
        """Draws the weight anew, and sets the bias to zero."""
        bound = self._initial_bound()
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _mask_channels(self) -> int:
        channels: int = self.deformable_groups * self.kernel_size[0] * self.kernel_size[1]
        return channels

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        """Convolves, as `roideploy.ops.deform_conv2d` does with a mask.

        Args:
            input: The feature maps, floats `[N,C,H,W]`.
            offset: The shifts `[N,G*Kh*Kw*2,Ho,Wo]` in input cells, with y before x for each tap.
            mask: A factor for each tap, `[N,G*Kh*Kw,Ho,Wo]`. No sigmoid is applied to it.

        Returns:
            The output `[N,O,Ho,Wo]` in the type of `input`, with a plain convolution's size.
        """
        if not torch.jit.is_tracing():
            torch._assert(
                offset.shape[1] == 2 * self._mask_channels(),
                "DCNv2: offset must have 2 channels for each tap of each of the deformable_groups",
            )
        return self._convolve(input, offset, mask)


class DCN(DCNv2):
    """A modulated deformable convolution that predicts its own offsets and mask.

    It takes the place of the DCNv2 project's `DCN`, and is called as a `torch.nn.Conv2d` is. Unlike
    the original, it uses the dilation to predict the offsets too, so a checkpoint with a dilation
    above 1 loads but gives other values.

    Args:
        in_channels: C, the number of input channels.
        out_channels: O, the number of output channels.
        kernel_size (int | tuple[int, int]): The kernel's height and width `(Kh, Kw)` in taps.
        stride (int | tuple[int, int]): The step between output positions, in input cells.
        padding (int | tuple[int, int]): The cells of zeros on each side of the map.
        dilation (int | tuple[int, int]): The step between the kernel's taps, in input cells.
        deformable_groups: G, the number of groups of input channels that have offsets and a mask of
            their own. It must divide C.

    Attributes:
        conv_offset_mask (torch.nn.Conv2d): The layer that predicts the offsets, and then the mask's
            logits, in `3*G*Kh*Kw` channels.

    Examples:
        >>> import torch
        >>> from roideploy import nn
        >>> nn.DCN(4, 6, kernel_size=3, stride=2, padding=1)(torch.rand(1, 4, 8, 8)).shape
        torch.Size([1, 6, 4, 4])
    """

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
        """Zeroes `conv_offset_mask`, so that training starts with no shift and a mask of 0.5."""
        for parameter in self.conv_offset_mask.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        """Predicts the offsets and the mask, and convolves with them.

        Args:
            input: The feature maps, floats `[N,C,H,W]`.

        Returns:
            The output `[N,O,Ho,Wo]` in the type of `input`, with a plain convolution's size.
        """
        predicted = self.conv_offset_mask(input)
        end = 2 * self._mask_channels()
        return self._convolve(input, predicted[:, :end], predicted[:, end:].sigmoid())
