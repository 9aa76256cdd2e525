"""The operators that mmcv has only for CUDA, in plain PyTorch that shares no code with ours."""

from typing import Any

import torch
from mmcv.ops.carafe import CARAFEFunction, CARAFENaiveFunction
from mmcv.ops.deform_roi_pool import DeformRoIPoolFunction
from mmcv.ops.roi_pool import RoIPoolFunction
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair

from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.functions import function_stand_ins


def _greatest_in_bins(cells: Tensor, start: Tensor, end: Tensor, bins: int) -> Tensor:
    """Along the last axis. A bin with no cells is -inf."""
    edges = torch.arange(bins + 1).to(start) * ((end - start) / bins) + start
    firsts, stops = (cut.clamp(0, cells.shape[-1]).long() for cut in (edges.floor(), edges.ceil()))
    parts = (cells[..., first:stop] for first, stop in zip(firsts[:-1], stops[1:], strict=True))
    return torch.stack([functional.pad(p, (0, 1), value=-torch.inf).amax(-1) for p in parts], -1)


def _roi_pool(input: Tensor, rois: Tensor, output_size: Any, spatial_scale: float = 1.0) -> Tensor:
    height, width = _pair(output_size)
    output = input.new_zeros(len(rois), input.shape[1], height, width)
    for pooled, roi in zip(output, rois, strict=True):
        start, end = roi[1:3] * spatial_scale, (roi[3:] + 1) * spatial_scale
        if (end > start).all():
            columns = _greatest_in_bins(input[int(roi[0])], start[0], end[0], width)
            greatest = _greatest_in_bins(columns.mT, start[1], end[1], height).mT
            pooled.copy_(greatest.nan_to_num(neginf=0))
    return output


def _deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    height, width = _pair(output_size)
    output = input.new_zeros(len(rois), input.shape[1], height, width)
    bins = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).to(rois)
    sides = rois.new_tensor(input.shape[:1:-1])
    for n, roi in enumerate(rois):
        start, end = (roi[1:] * spatial_scale - 0.5).split(2)
        step = (end - start) / rois.new_tensor([width, height])
        counts = step.ceil() if sampling_ratio <= 0 else torch.full_like(step, sampling_ratio)
        if (counts < 1).any():
            continue
        shifts = 0 if offset is None else gamma * (end - start) * offset[n].flatten(1).T
        samples = torch.cartesian_prod(*(torch.arange(int(count)) for count in counts)).to(rois)
        points = (start + shifts + bins * step)[:, None] + (samples + 0.5) * step / counts
        grid, image = (2 * points + 1) / sides - 1, input[int(roi[0])]
        values = functional.grid_sample(image[None], grid[None], "bilinear", "border", False)[0]
        is_near = ((points >= -1) & (points <= sides)).all(2)
        output[n] = (values * is_near).mean(2).unflatten(1, (height, width))
    return output


def _carafe(features: Tensor, masks: Tensor, kernel: int, groups: int, scale: int) -> Tensor:
    height, width = features.shape[2:]
    padded = functional.pad(features, [kernel // 2] * 4)
    output = features.new_zeros(len(masks), groups, features.shape[1] // groups, *masks.shape[2:])
    for tap, weights in enumerate(masks.unflatten(1, (groups, 1, -1)).unbind(3)):
        y, x = divmod(tap, kernel)
        shifted = padded[..., y : y + height, x : x + width]
        larger = shifted.repeat_interleave(scale, 2).repeat_interleave(scale, 3)
        output += larger.unflatten(1, (groups, -1)) * weights
    return output.flatten(1, 2)


REFERENCES: list[StandIn] = [
    *function_stand_ins(RoIPoolFunction, _roi_pool),
    *function_stand_ins(DeformRoIPoolFunction, _deform_roi_pool),
    *function_stand_ins(CARAFEFunction, _carafe),
    *function_stand_ins(CARAFENaiveFunction, _carafe),
]
