"""The poolings that only mmcv has.

TorchScript compiles these bodies, but for the branches that ask `is_scripting`.
"""

import torch
from torch import Tensor

from roideploy._torch.arguments import Boxes, Size, as_rois, like, pair
from roideploy._torch.library import OPS
from roideploy._torch.tracing import is_symbolic, record
from roideploy.ops._pooling import roi_align


def roi_pool_unrounded(
    input: Tensor, rois: Boxes, output_size: Size, spatial_scale: float = 1.0
) -> Tensor:
    """Pools each box into a grid of bins, each of which is the maximum of the cells it touches.

    It takes the place of `mmcv.ops.roi_pool`, which does not round a box's corners as `roi_pool`
    does. A bin with no cells is 0.

    Args:
        input: The feature maps, floats `[N,C,H,W]`.
        rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.

    Returns:
        The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> features = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> ops.roi_pool_unrounded(features, [torch.tensor([[0.0, 0, 1.2, 1.2]])], 1)
        tensor([[[[10.]]]])
    """
    if not torch.jit.is_scripting() and is_symbolic((input, rois)):
        return record(roi_pool_unrounded, input, rois, output_size, spatial_scale)
    inputs = (input, as_rois(rois, input))
    output: Tensor = OPS.RoIPoolUnrounded(*inputs, *pair(output_size), spatial_scale)
    return output


def deform_roi_pool(
    input: Tensor,
    rois: Boxes,
    offset: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Runs aligned RoIAlign with bins that learned offsets move.

    It takes the place of `mmcv.ops.deform_roi_pool`. For the modulated form, multiply the result by
    the mask.

    Args:
        input: The feature maps, floats `[N,C,H,W]`.
        rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        offset: Each bin's shift along x and along y, `[K,2,Ph,Pw]` in the type of `input`, or None
            for no shift. Rows beyond K are ignored.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, up to 256. With 0 or less,
            there is one for each cell.
        gamma: A shift of 1 is this share of the box's width or height.

    Returns:
        The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> features, offset = torch.rand(1, 8, 14, 20), torch.randn(1, 2, 7, 7)
        >>> rois = torch.tensor([[0.0, 10, 20, 150, 120]])
        >>> ops.deform_roi_pool(features, rois, offset, 7, 1 / 16).shape
        torch.Size([1, 8, 7, 7])
    """
    attributes = (spatial_scale, sampling_ratio, gamma)
    if not torch.jit.is_scripting() and is_symbolic((input, rois, offset)):
        return record(deform_roi_pool, input, rois, offset, output_size, *attributes)
    if offset is None:
        return roi_align(input, rois, output_size, spatial_scale, sampling_ratio, True)
    inputs = (input, as_rois(rois, input), like(offset, input))
    output: Tensor = OPS.DeformRoIPool(*inputs, *pair(output_size), *attributes)
    return output
