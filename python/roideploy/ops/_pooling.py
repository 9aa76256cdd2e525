"""Pooling boxes from one feature map.

TorchScript compiles these bodies, but for the branches that ask `is_scripting`.
"""

import torch
from torch import Tensor

from roideploy._torch.arguments import Boxes, Size, as_image_indices, as_rois, like, pair
from roideploy._torch.library import OPS
from roideploy._torch.tracing import is_symbolic, record, scripted_as


def _roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    mode: str = "avg",
) -> Tensor:
    attributes = (spatial_scale, max(sampling_ratio, 0), int(aligned), mode)
    output: Tensor = OPS.RoIAlign(input, as_rois(boxes, input), *pair(output_size), *attributes)
    return output


@scripted_as(_roi_align)
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool | str = False,
    *mmcv_aligned: bool,
    mode: str = "avg",
) -> Tensor:
    """Pools each box into a grid of bins, from bilinear samples.

    It takes the place of `torchvision.ops.roi_align`. It also takes mmcv's order of arguments,
    `roi_align(input, boxes, 7, 0.25, 2, "avg")`, and then aligns by default, as mmcv does.

    Args:
        input: The feature maps, floats `[N,C,H,W]`. In an eager call they may be quantized, if the
            boxes are too.
        boxes (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        aligned: Whether to shift the boxes by -0.5 cells, so that a cell's value lies at its
            centre. Without it, a box is also widened to at least one cell. A string here is mmcv's
            `pool_mode`.
        *mmcv_aligned: mmcv's `aligned`, which may follow its `pool_mode`.
        mode: `"avg"` takes the mean of a bin's samples, and `"max"` the greatest, as in mmcv.

    Returns:
        The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> features = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> boxes = torch.tensor([[0.0, 0, 0, 16, 16]])  # all of image 0
        >>> ops.roi_align(features, boxes, 2, spatial_scale=1 / 4, aligned=True)
        tensor([[[[ 2.5000,  4.5000],
                  [10.5000, 12.5000]]]])
    """
    if isinstance(aligned, str) and len(mmcv_aligned) < 2:
        mode, aligned = aligned, all(mmcv_aligned)
    elif mmcv_aligned or isinstance(aligned, str):
        raise TypeError("roi_align() got too many positional arguments: give mode by name")
    grid = (output_size, spatial_scale, sampling_ratio, aligned)
    if is_symbolic((input, boxes)):
        return record(roi_align, input, boxes, *grid, mode=mode)
    if not input.is_quantized:
        return _roi_align(input, boxes, *grid, mode)
    real_boxes = (
        boxes.dequantize() if isinstance(boxes, Tensor) else [*map(Tensor.dequantize, boxes)]
    )
    output = _roi_align(input.dequantize(), real_boxes, *grid, mode)
    return torch.quantize_per_tensor(output, input.q_scale(), input.q_zero_point(), input.dtype)


def roi_align_rotated(
    input: Tensor,
    rois: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Pools each rotated box into a grid of bins, from the mean of bilinear samples.

    It takes the place of `mmcv.ops.roi_align_rotated`. The grid turns with the box.

    Args:
        input: The feature maps, floats `[N,C,H,W]`.
        rois (Tensor | Sequence[Tensor]): Rows `[K,6]` of image index, cx, cy, w, h in image pixels,
            and an angle in radians. A list with an `[L,5]` tensor for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        aligned: Whether to shift the boxes by -0.5 cells, so that a cell's value lies at its
            centre. Without it, a box is also widened to at least one cell.
        clockwise: Whether a positive angle turns a box clockwise in the image, as in mmrotate.
            detectron2's angles turn it the other way.

    Returns:
        The pooled features `[K,C,Ph,Pw]`, in the type and on the device of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> features = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> rois = torch.tensor([[0, 2, 2, 4, 4, torch.pi / 2]])  # a quarter turn
        >>> ops.roi_align_rotated(features, rois, 2, clockwise=True)
        tensor([[[[ 4.5000, 12.5000],
                  [ 2.5000, 10.5000]]]])
    """
    if not torch.jit.is_scripting() and is_symbolic((input, rois)):
        grid = (output_size, spatial_scale, sampling_ratio, aligned, clockwise)
        return record(roi_align_rotated, input, rois, *grid)
    attributes = (spatial_scale, max(sampling_ratio, 0), int(aligned), int(clockwise))
    rows = as_rois(rois, input, columns=5)
    output: Tensor = OPS.RoIAlignRotated(input, rows, *pair(output_size), *attributes)
    return output


def roi_pool(input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """Pools each box into a grid of bins, each of which is the maximum of whole cells.

    It takes the place of `torchvision.ops.roi_pool`. A box's corners are rounded to cells, and both
    ends count. A bin with no cells is 0.

    Args:
        input: The feature maps, floats `[N,C,H,W]`.
        boxes (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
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
        >>> ops.roi_pool(features, [torch.tensor([[0.0, 0, 3, 3]])], 2)
        tensor([[[[ 5.,  7.],
                  [13., 15.]]]])
    """
    if not torch.jit.is_scripting() and is_symbolic((input, boxes)):
        return record(roi_pool, input, boxes, output_size, spatial_scale)
    output: Tensor = OPS.RoIPool(input, as_rois(boxes, input), *pair(output_size), spatial_scale)
    return output


def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """Pools as an aligned `roi_align` does, but each bin reads channels of its own.

    It takes the place of `torchvision.ops.ps_roi_align`. Bin `(i, j)` of output channel c reads
    input channel `(c*Ph + i)*Pw + j`, which is called position-sensitive pooling.

    Args:
        input: The feature maps, floats `[N,C,H,W]`. C must be a multiple of `Ph*Pw`.
        boxes (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.

    Returns:
        The pooled features `[K,C/(Ph*Pw),Ph,Pw]`, in the type of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> scores = torch.rand(1, 21 * 7 * 7, 14, 20)  # 21 classes
        >>> ops.ps_roi_align(scores, torch.tensor([[0.0, 10, 20, 150, 120]]), 7, 1 / 16).shape
        torch.Size([1, 21, 7, 7])
    """
    if not torch.jit.is_scripting() and is_symbolic((input, boxes)):
        return record(ps_roi_align, input, boxes, output_size, spatial_scale, sampling_ratio)
    attributes = (spatial_scale, max(sampling_ratio, 0))
    output: Tensor = OPS.PSRoIAlign(input, as_rois(boxes, input), *pair(output_size), *attributes)
    return output


def ps_roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0
) -> Tensor:
    """Pools as R-FCN does: each bin is the mean of whole cells, in channels of its own.

    It takes the place of `torchvision.ops.ps_roi_pool`, and like that never reads a map's last row
    or column. Bin `(i, j)` of output channel c reads input channel `(c*Ph + i)*Pw + j`.

    Args:
        input: The feature maps, floats `[N,C,H,W]`. C must be a multiple of `Ph*Pw`.
        boxes (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.

    Returns:
        The pooled features `[K,C/(Ph*Pw),Ph,Pw]`, in the type of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.
    """
    if not torch.jit.is_scripting() and is_symbolic((input, boxes)):
        return record(ps_roi_pool, input, boxes, output_size, spatial_scale)
    output: Tensor = OPS.PSRoIPool(input, as_rois(boxes, input), *pair(output_size), spatial_scale)
    return output


def deform_ps_roi_pool(
    input: Tensor,
    rois: Boxes,
    offsets: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    group_size: int = 1,
    sample_per_part: int = 4,
    trans_std: float = 0.0,
) -> Tensor:
    """Pools each box into a grid of bins that learned offsets move.

    This is the deformable position-sensitive pooling of MXNet and DCNv2. A box is cut into `Qh*Qw`
    parts, and each bin moves by the offset of the part in which it lies.

    Args:
        input: The feature maps, floats `[N,C,H,W]`. C must be a multiple of `G*G`.
        rois (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        offsets: The shifts `[K,2*classes,Qh,Qw]` in the type of `input`, or None for no shift. Each
            class has x and then y, and moves an equal share of the output channels. A shift of 1 is
            `trans_std` times the box's width or height. Rows beyond K are ignored.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        group_size: G, the side of a grid over the box in which each square reads channels of its
            own. With 1, all bins read the same channels.
        sample_per_part: The number of samples along each side of a bin, from 1 to 256.
        trans_std: The factor on the offsets, often 0.1. With the default of 0 they move nothing.

    Returns:
        The pooled features `[K,C/(G*G),Ph,Pw]`, in the type of `input`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> features, offsets = torch.rand(1, 8, 14, 20), torch.randn(1, 2, 7, 7)
        >>> rois = torch.tensor([[0.0, 10, 20, 150, 120]])
        >>> ops.deform_ps_roi_pool(features, rois, offsets, 7, 1 / 16, trans_std=0.1).shape
        torch.Size([1, 8, 7, 7])
    """
    attributes = (spatial_scale, group_size, sample_per_part, trans_std)
    if not torch.jit.is_scripting() and is_symbolic((input, rois, offsets)):
        return record(deform_ps_roi_pool, input, rois, offsets, output_size, *attributes)
    inputs = (input, as_rois(rois, input), None if offsets is None else like(offsets, input))
    output: Tensor = OPS.DeformPSRoIPool(*inputs, *pair(output_size), *attributes)
    return output


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    output_size: Size,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Crops each box and resizes it, as `tf.image.crop_and_resize` does.

    The first and last samples lie on the box's edges. A flipped box mirrors the crop.

    Args:
        image: The images or feature maps, floats `[N,C,H,W]`. TensorFlow has channels last instead.
        boxes: Rows `[K,4]` of y1, x1, y2, x2, with y first. They are shares of the map: 0 is its
            first pixel and 1 its last.
        box_ind: Integers `[K]` that say which image each box is in. A negative one gives zeros.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in samples, or
            one number for both. Each is at most 4096.
        mode: `"bilinear"` interpolates, and `"nearest"` takes the nearest pixel.
        extrapolation_value: The value of a sample that lies off the map.

    Returns:
        The crops `[K,C,Ph,Pw]`, in the type of `image`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> image = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> ops.crop_and_resize(image, torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([0]), 2)
        tensor([[[[ 0.,  3.],
                  [12., 15.]]]])
    """
    if not torch.jit.is_scripting() and is_symbolic((image, boxes, box_ind)):
        return record(
            crop_and_resize, image, boxes, box_ind, output_size, mode, extrapolation_value
        )
    inputs = (image, as_rois(boxes, image), as_image_indices(box_ind))
    output: Tensor = OPS.CropAndResize(*inputs, *pair(output_size), mode, extrapolation_value)
    return output
