"""Deformable convolution: our operator samples, and PyTorch's own convolution multiplies.

The whole is also one composite operator, which TorchScript, torch.fx and the exporters see.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import conv2d
from torch.nn.modules.utils import _pair
from torch.utils.checkpoint import checkpoint

from roideploy._core.convolution import Convolution, Part
from roideploy._core.native import DOMAIN
from roideploy._torch.library import OPS

_Sampled = tuple[Tensor, Tensor, Tensor | None]  # the input, the offsets and the mask


def _check(input: Tensor, weight: Tensor, bias: Tensor | None, autocast: bool) -> None:
    if input.ndim != 4:
        raise ValueError(f"input has shape {list(input.shape)}, but must be [N,C,H,W]")
    if bias is not None and weight.ndim == 4 and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}, but must be {list(weight.shape[:1])}")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.device != input.device:
            raise ValueError(f"{name} is on {tensor.device}, but input is on {input.device}")
        if tensor is not None and tensor.dtype != input.dtype and not autocast:
            raise ValueError(f"{name} is {tensor.dtype}, but input is {input.dtype}")


def _in_one_type(input: Tensor, offset: Tensor, mask: Tensor | None) -> _Sampled:
    """The widest of the three, so that autocast never rounds the offsets."""
    types = [tensor.dtype for tensor in (input, offset, mask) if tensor is not None]
    dtype = functools.reduce(torch.promote_types, types)
    return input.to(dtype), offset.to(dtype), None if mask is None else mask.to(dtype)


def _convolve_part(
    convolution: Convolution,
    part: Part,
    weight: Tensor,
    bias: Tensor | None,
    *sampled: Tensor | None,
) -> Tensor:
    columns = OPS.DeformIm2Col(*sampled, *convolution.attributes(part, False).values())
    filters = slice(part.filters.start, part.filters.stop)
    if convolution.groups == 1:
        weight = weight[:, part.channels.start : part.channels.stop]
        bias = bias if part.channels.start == 0 else None
    pointwise = weight[filters].flatten(1)[:, :, None, None]
    return conv2d(columns, pointwise, None if bias is None else bias[filters], groups=part.groups)


def _convolve(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    mask: Tensor | None,
) -> Tensor:
    device = input.device.type
    autocast = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    try:
        _check(input, weight, bias, autocast)
        shape = [int(length) for length in weight.shape]
        convolution = Convolution(int(input.shape[1]), shape, stride, [*padding] * 2, dilation)
    except ValueError as error:
        raise ValueError(f"deform_conv2d: {error}") from None
    sampled = _in_one_type(input, offset, mask) if autocast else (input, offset, mask)

    convolve = _convolve_part
    # Autograd would keep every layer's samples until the backward pass, so they are taken again.
    # A compiler, whose tensors are of subclasses, makes that choice itself.
    is_training = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (weight, bias, *sampled)
    )
    if is_training and type(offset) in (Tensor, torch.nn.Parameter):
        convolve = functools.partial(
            checkpoint, _convolve_part, use_reentrant=False, preserve_rng_state=False
        )
    products = (
        convolve(convolution, part, weight, bias, *sampled).to(input.dtype)
        for part in convolution.parts()
    )
    if convolution.groups > 1:
        return torch.cat(list(products), dim=1)
    return functools.reduce(torch.add, products)


torch.library.define(
    f"{DOMAIN}::deform_conv2d",
    "(Tensor input, Tensor offset, Tensor weight, Tensor? bias, "
    "int[2] stride, int[2] padding, int[2] dilation, Tensor? mask) -> Tensor",
)
torch.library.impl(f"{DOMAIN}::deform_conv2d", "CompositeImplicitAutograd", _convolve)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
    dilation: tuple[int, int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Convolves with a kernel whose taps are moved by offsets at each output position.

    It takes the place of `torchvision.ops.deform_conv2d`. With a `mask`, it is the modulated
    convolution of DCNv2. Samples are bilinear, with zeros around the map, and every tensor gets a
    gradient. Ho and Wo are the height and width that a plain convolution would give.

    Args:
        input: The feature maps, floats `[N,C,H,W]`.
        offset: The shifts `[N,G*Kh*Kw*2,Ho,Wo]` in input cells, with y before x for each tap. G is
            the number of offset groups, and must divide C.
        weight: The O filters, `[O,C/groups,Kh,Kw]`. The number of groups follows from this shape.
        bias: A value to add to each output channel, `[O]`, or None.
        stride: The step between output positions in input cells, as `(y, x)` or one number.
        padding: The cells of zeros on each side of the map, as `(y, x)` or one number.
        dilation: The step between the kernel's taps in input cells, as `(y, x)` or one number.
        mask: A factor for each tap, `[N,G*Kh*Kw,Ho,Wo]`, or None. No sigmoid is applied to it.

    Returns:
        The output `[N,O,Ho,Wo]`, in the type of `input`.

    Raises:
        ValueError: The shapes do not fit together, or the tensors are on different devices. Outside
            autocast, they must also have one type.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> features, weight = torch.rand(1, 4, 8, 8), torch.rand(6, 4, 3, 3)
        >>> no_shift = torch.zeros(1, 2 * 3 * 3, 8, 8)
        >>> output = ops.deform_conv2d(features, no_shift, weight, padding=(1, 1))
        >>> torch.allclose(output, torch.conv2d(features, weight, padding=1))
        True
    """
    output: Tensor = torch.ops.roideploy.deform_conv2d(
        input, offset, weight, bias, _pair(stride), _pair(padding), _pair(dilation), mask
    )
    return output
