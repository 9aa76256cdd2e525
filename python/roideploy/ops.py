"""The operators as PyTorch functions. docs/operators.md has their maths and limits.

Features may be float32, float16, bfloat16 or float64, with any strides. Boxes of any type are used
as float32 (float64 beside float64 features), also under autocast, and get no gradient.
"""

import math
from collections.abc import Sequence
from typing import cast

from roideploy._core.extras import require

require("torch")

import torch
from torch import Tensor

from roideploy._core.levels import level_threshold
from roideploy._torch.deform_conv import deform_conv2d
from roideploy._torch.kernels import real_dtype
from roideploy._torch.library import OPS

__all__ = [
    "crop_and_resize",
    "deform_conv2d",
    "deform_ps_roi_pool",
    "level_areas",
    "multi_scale_roi_align",
    "padded_nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
]

_Boxes = Tensor | Sequence[Tensor]
_Size = int | Sequence[int]


def _pair(size: _Size) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    # Asking for an abstract class is slow, so the usual ones come first.
    sides = size if isinstance(size, (tuple, list, Sequence)) else [size]
    if len(sides) not in (1, 2):
        raise ValueError(f"output_size is {size}, but must be a number or (height, width)")
    return sides[0], sides[-1]


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # A cast to the same type would still leave a node in a traced graph.
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _rois(boxes: _Boxes, features: Tensor, columns: int = 4) -> Tensor:
    """Rows that start with the image index, from those or from a list of boxes for each image."""
    dtype = real_dtype(features)
    if isinstance(boxes, Tensor):
        return _as(boxes, dtype)
    rows = []
    for image, given in enumerate(boxes):
        if given.ndim != 2 or (not torch.jit.is_tracing() and given.shape[1] != columns):
            raise ValueError(
                f"boxes[{image}] has shape {list(given.shape)}, but must be [L,{columns}]"
            )
        given = _as(given, dtype)
        rows.append(torch.cat([torch.full_like(given[:, :1], image), given], dim=1))
    if len(rows) == 1:
        return rows[0]
    return torch.cat(rows) if rows else features.new_zeros((0, columns + 1), dtype=dtype)


def _indices(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.int64:
        return tensor.clamp(-1, 2**31 - 1).int()  # an index must not wrap around to a valid one
    return tensor if tensor.is_floating_point() else _as(tensor, torch.int32)


def _round_down(value: float) -> float:
    """To a float32, so that a float32 is above the one exactly when it is above the other."""
    if not 0 < value < 1:
        return value
    step = 2.0 ** (math.floor(math.log2(value)) - 23)
    return math.floor(value / step) * step


def _like(tensor: Tensor, features: Tensor) -> Tensor:
    """Autocast leaves each layer's output in a type of its own."""
    # Only these two devices run the kernels, and asking about some others is an error.
    device = features.device.type
    mixed = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    return _as(tensor, features.dtype) if mixed else tensor


def roi_align(
    input: Tensor,
    boxes: _Boxes,
    output_size: _Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
) -> Tensor:
    """As `torchvision.ops.roi_align`. `mode="max"` keeps each bin's greatest sample, as in mmcv."""
    attributes = (spatial_scale, max(sampling_ratio, 0), int(aligned), mode)
    return cast(Tensor, OPS.RoIAlign(input, _rois(boxes, input), *_pair(output_size), *attributes))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def level_areas(
    spatial_scales: Sequence[float],
    framework: str = "torchvision",
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    finest_scale: float = 56,
) -> tuple[float, ...]:
    """The box areas at which a framework moves to each coarser level, exact in float32.

    "torchvision" and "detectron2" use the canonical scale and level, "mmdetection" `finest_scale`.
    """
    if framework not in ("torchvision", "detectron2", "mmdetection"):
        raise ValueError(
            f"framework is {framework!r}, but must be 'torchvision', 'detectron2' or 'mmdetection'"
        )
    if not all(0 < value < math.inf for value in (*spatial_scales, canonical_scale, finest_scale)):
        raise ValueError(
            "spatial_scales, canonical_scale and finest_scale must be finite and positive"
        )
    if framework == "mmdetection":
        return tuple(
            level_threshold(framework, n, finest_scale, 0, torch)
            for n in range(1, len(spatial_scales))
        )
    levels = (round(-math.log2(scale)) for scale in spatial_scales[1:])
    return tuple(
        level_threshold(framework, n, canonical_scale, canonical_level, torch) for n in levels
    )


_default_areas = level_areas


def multi_scale_roi_align(
    features: Sequence[Tensor],
    boxes: _Boxes,
    output_size: _Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    level_areas: Sequence[float] | None = None,
) -> Tensor:
    """RoIAlign on a feature pyramid, finest level first, in one call.

    A box's level is the number of `level_areas` at or below its area; by default, torchvision's.
    """
    if len(features) == 0:
        raise ValueError("features is empty, but must hold at least one level")
    levels = [_like(level, features[0]) for level in features]
    areas = _default_areas(tuple(spatial_scales)) if level_areas is None else level_areas
    attributes = (list(spatial_scales), list(areas), max(sampling_ratio, 0), int(aligned))
    rois = _rois(boxes, levels[0])
    return cast(Tensor, OPS.MultiScaleRoIAlign(rois, levels, *_pair(output_size), *attributes))


def roi_align_rotated(
    input: Tensor,
    rois: _Boxes,
    output_size: _Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """As mmcv's. A row of `rois` is the image index, cx, cy, w, h and an angle in radians."""
    attributes = (spatial_scale, max(sampling_ratio, 0), int(aligned), int(clockwise))
    rows = _rois(rois, input, columns=5)
    return cast(Tensor, OPS.RoIAlignRotated(input, rows, *_pair(output_size), *attributes))


def roi_pool(
    input: Tensor, boxes: _Boxes, output_size: _Size, spatial_scale: float = 1.0
) -> Tensor:
    """As `torchvision.ops.roi_pool`."""
    return cast(Tensor, OPS.RoIPool(input, _rois(boxes, input), *_pair(output_size), spatial_scale))


def ps_roi_align(
    input: Tensor,
    boxes: _Boxes,
    output_size: _Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """As `torchvision.ops.ps_roi_align`."""
    attributes = (*_pair(output_size), spatial_scale, max(sampling_ratio, 0))
    return cast(Tensor, OPS.PSRoIAlign(input, _rois(boxes, input), *attributes))


def ps_roi_pool(
    input: Tensor, boxes: _Boxes, output_size: _Size, spatial_scale: float = 1.0
) -> Tensor:
    """As `torchvision.ops.ps_roi_pool`."""
    attributes = (*_pair(output_size), spatial_scale)
    return cast(Tensor, OPS.PSRoIPool(input, _rois(boxes, input), *attributes))


def deform_ps_roi_pool(
    input: Tensor,
    rois: _Boxes,
    offsets: Tensor | None,
    output_size: _Size,
    spatial_scale: float = 1.0,
    group_size: int = 1,
    sample_per_part: int = 4,
    trans_std: float = 0.0,
) -> Tensor:
    """DCNv2's and MXNet's deformable pooling. `offsets` is [K, 2 * classes, Qh, Qw], or None."""
    offsets = None if offsets is None else _like(offsets, input)
    attributes = (*_pair(output_size), spatial_scale, group_size, sample_per_part, trans_std)
    return cast(Tensor, OPS.DeformPSRoIPool(input, _rois(rois, input), offsets, *attributes))


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    output_size: _Size,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """TensorFlow's, on [N,C,H,W]. A box is y1, x1, y2, x2, in which 1 is the last pixel."""
    attributes = (*_pair(output_size), mode, extrapolation_value)
    return cast(
        Tensor, OPS.CropAndResize(image, _rois(boxes, image), _indices(box_ind), *attributes)
    )


def padded_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, max_output: int
) -> Tensor:
    """`torchvision.ops.batched_nms(...)[:max_output]`, as int32 and padded with -1 to that length.

    `boxes` is [N,4], or [B,N,4] for a batch. A box whose group in `idxs` is negative is left out.
    """
    if boxes.ndim == 2:
        return padded_nms(boxes[None], scores[None], idxs[None], iou_threshold, max_output)[0]
    floats = (_as(tensor, torch.float32) for tensor in (boxes, scores))
    return cast(
        Tensor, OPS.PaddedNMS(*floats, _indices(idxs), max_output, _round_down(iou_threshold))
    )
