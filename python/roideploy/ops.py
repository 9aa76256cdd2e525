"""The operators as PyTorch functions. docs/operators.md has their maths and limits.

Features may be float32, float16, bfloat16 or float64, with any strides. Boxes of any type are used
as float32 (float64 beside float64 features), also under autocast, and get no gradient.

TorchScript compiles these bodies, but for the branches that ask `is_scripting`.
"""

from roideploy._core.extras import require

require("torch")

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from roideploy._torch.arguments import (
    Boxes,
    Floats,
    Size,
    Tensors,
    as_candidates,
    as_image_indices,
    as_rois,
    like,
    pair,
    round_down,
)
from roideploy._torch.deform_conv import deform_conv2d
from roideploy._torch.levels import find_level_areas, scripted_level_areas
from roideploy._torch.library import OPS
from roideploy._torch.tracing import is_symbolic, record, scripted_as

__all__ = [
    "crop_and_resize",
    "deform_conv2d",
    "deform_ps_roi_pool",
    "level_areas",
    "multi_scale_roi_align",
    "multi_scale_roi_align_rotated",
    "padded_nms",
    "padded_nms_rotated",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
]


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
    """As `torchvision.ops.roi_align`. `mode="max"` keeps each bin's greatest sample, as in mmcv.

    It also takes mmcv's order, which has the mode before `aligned`, and aligns by default.
    """
    if isinstance(aligned, str) and len(mmcv_aligned) < 2:
        mode, aligned = aligned, all(mmcv_aligned)
    elif mmcv_aligned or isinstance(aligned, str):
        raise TypeError("roi_align() got too many positional arguments: give mode by name")
    if is_symbolic((input, boxes)):
        grid = (output_size, spatial_scale, sampling_ratio, aligned)
        return record(roi_align, input, boxes, *grid, mode=mode)
    if not input.is_quantized:
        return _roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, aligned, mode)
    real_boxes = (
        boxes.dequantize() if isinstance(boxes, Tensor) else [*map(Tensor.dequantize, boxes)]
    )
    grid = (output_size, spatial_scale, sampling_ratio, aligned)
    output = _roi_align(input.dequantize(), real_boxes, *grid, mode)
    return torch.quantize_per_tensor(output, input.q_scale(), input.q_zero_point(), input.dtype)


@scripted_as(scripted_level_areas)
def level_areas(
    spatial_scales: Floats,
    framework: str = "torchvision",
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    finest_scale: float = 56,
) -> tuple[float, ...]:
    """The box areas at which a framework moves to each coarser level, exact in float32.

    "torchvision" and "detectron2" use the canonical scale and level, "mmdetection" `finest_scale`.
    """
    rules = (canonical_scale, canonical_level, finest_scale)
    if torch.compiler.is_dynamo_compiling():  # which may hold a number as a symbol
        spatial_scales = [guard_scalar(scale) for scale in spatial_scales]
        rules = tuple(guard_scalar(rule) for rule in rules)  # type: ignore[assignment]
    return tuple(find_level_areas(spatial_scales, framework, *rules))


_default_areas = level_areas


def _pyramid(
    features: Tensors, spatial_scales: Floats, level_areas: Floats | None
) -> tuple[list[Tensor], list[float], list[float]]:
    if len(features) == 0:
        raise ValueError("features is empty, but must hold at least one level")
    levels = [like(level, features[0]) for level in features]
    scales = list(spatial_scales)
    areas = list(_default_areas(scales)) if level_areas is None else list(level_areas)
    return levels, scales, areas


def _multi_scale_roi_align(
    features: Tensors,
    boxes: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = -1,
    aligned: bool = False,
    level_areas: Floats | None = None,
) -> Tensor:
    levels, scales, areas = _pyramid(features, spatial_scales, level_areas)
    attributes = (scales, areas, max(sampling_ratio, 0), int(aligned))
    rois = as_rois(boxes, levels[0])
    output: Tensor = OPS.MultiScaleRoIAlign(rois, levels, *pair(output_size), *attributes)
    return output


@scripted_as(_multi_scale_roi_align)
def multi_scale_roi_align(
    features: Tensors,
    boxes: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    level_areas: Floats | None = None,
) -> Tensor:
    """RoIAlign on a feature pyramid, finest level first, in one call.

    A box's level is the number of `level_areas` at or below its area; by default, torchvision's.
    """
    arguments = (features, boxes, output_size, spatial_scales, sampling_ratio, aligned)
    if is_symbolic((features, boxes)):
        return record(multi_scale_roi_align, *arguments, level_areas=level_areas)
    return _multi_scale_roi_align(*arguments, level_areas)


def roi_align_rotated(
    input: Tensor,
    rois: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """As mmcv's. A row of `rois` is the image index, cx, cy, w, h and an angle in radians."""
    if not torch.jit.is_scripting() and is_symbolic((input, rois)):
        grid = (output_size, spatial_scale, sampling_ratio, aligned, clockwise)
        return record(roi_align_rotated, input, rois, *grid)
    attributes = (spatial_scale, max(sampling_ratio, 0), int(aligned), int(clockwise))
    rows = as_rois(rois, input, columns=5)
    output: Tensor = OPS.RoIAlignRotated(input, rows, *pair(output_size), *attributes)
    return output


def _multi_scale_roi_align_rotated(
    features: Tensors,
    rois: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    level_areas: Floats | None = None,
) -> Tensor:
    levels, scales, areas = _pyramid(features, spatial_scales, level_areas)
    attributes = (scales, areas, max(sampling_ratio, 0), int(aligned), int(clockwise))
    rows = as_rois(rois, levels[0], columns=5)
    output: Tensor = OPS.MultiScaleRoIAlignRotated(rows, levels, *pair(output_size), *attributes)
    return output


@scripted_as(_multi_scale_roi_align_rotated)
def multi_scale_roi_align_rotated(
    features: Tensors,
    rois: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    *,
    level_areas: Floats | None = None,
) -> Tensor:
    """`roi_align_rotated` on a feature pyramid, finest level first, in one call.

    A box's level is the number of `level_areas` at or below w * h; by default, torchvision's.
    """
    arguments = (features, rois, output_size, spatial_scales, sampling_ratio, aligned, clockwise)
    if is_symbolic((features, rois)):
        return record(multi_scale_roi_align_rotated, *arguments, level_areas=level_areas)
    return _multi_scale_roi_align_rotated(*arguments, level_areas)


def roi_pool(input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """As `torchvision.ops.roi_pool`."""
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
    """As `torchvision.ops.ps_roi_align`."""
    if not torch.jit.is_scripting() and is_symbolic((input, boxes)):
        return record(ps_roi_align, input, boxes, output_size, spatial_scale, sampling_ratio)
    attributes = (spatial_scale, max(sampling_ratio, 0))
    output: Tensor = OPS.PSRoIAlign(input, as_rois(boxes, input), *pair(output_size), *attributes)
    return output


def ps_roi_pool(
    input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0
) -> Tensor:
    """As `torchvision.ops.ps_roi_pool`."""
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
    """DCNv2's and MXNet's deformable pooling. `offsets` is [K, 2 * classes, Qh, Qw], or None."""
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
    """TensorFlow's, on [N,C,H,W]. A box is y1, x1, y2, x2, in which 1 is the last pixel."""
    if not torch.jit.is_scripting() and is_symbolic((image, boxes, box_ind)):
        return record(
            crop_and_resize, image, boxes, box_ind, output_size, mode, extrapolation_value
        )
    inputs = (image, as_rois(boxes, image), as_image_indices(box_ind))
    output: Tensor = OPS.CropAndResize(*inputs, *pair(output_size), mode, extrapolation_value)
    return output


def padded_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, max_output: int
) -> Tensor:
    """`torchvision.ops.batched_nms(...)[:max_output]`, as int32 and padded with -1 to that length.

    `boxes` is [N,4], or [B,N,4] for a batch. A box whose group in `idxs` is negative is left out.
    """
    if not torch.jit.is_scripting() and is_symbolic((boxes, scores, idxs)):
        return record(padded_nms, boxes, scores, idxs, iou_threshold, max_output)
    inputs = as_candidates(boxes, scores, idxs, "PaddedNMS")
    kept: Tensor = OPS.PaddedNMS(*inputs, max_output, round_down(iou_threshold))
    return kept[0] if boxes.ndim == 2 else kept


def _padded_nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int,
    clockwise: bool = True,
) -> Tensor:
    inputs = as_candidates(boxes, scores, idxs, "PaddedNMSRotated")
    attributes = (max_output, round_down(iou_threshold), int(clockwise))
    kept: Tensor = OPS.PaddedNMSRotated(*inputs, *attributes)
    return kept[0] if boxes.ndim == 2 else kept


@scripted_as(_padded_nms_rotated)
def padded_nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int,
    *,
    clockwise: bool = True,
) -> Tensor:
    """`padded_nms` for boxes [N,5] or [B,N,5] of cx, cy, w, h and an angle in radians.

    The angles of mmcv's `nms_rotated` are clockwise, and those of detectron2's are not.
    """
    arguments = (boxes, scores, idxs, iou_threshold, max_output)
    if is_symbolic((boxes, scores, idxs)):
        return record(padded_nms_rotated, *arguments, clockwise=clockwise)
    return _padded_nms_rotated(*arguments, clockwise)
