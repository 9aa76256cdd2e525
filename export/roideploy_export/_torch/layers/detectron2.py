"""detectron2's poolers, the boxes that they take, its deformable convolutions and rotated NMS."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from detectron2.layers import ROIAlign, ROIAlignRotated
from detectron2.layers.deform_conv import (
    DeformConv,
    ModulatedDeformConv,
    _DeformConv,
    _ModulatedDeformConv,
)
from detectron2.layers.nms import batched_nms_rotated, nms_rotated
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, RotatedBoxes
from torch import Tensor
from torchvision.ops import RoIPool

from roideploy import ops
from roideploy._torch.arguments import as_rois
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.common import dcn_functions, kept_indices, pool_by_level
from roideploy_export._torch.layers.functions import body_stand_ins


def normalise_and_activate(convolution: Any, x: Tensor) -> Tensor:
    """Each of detectron2's convolutions may hold those two steps."""
    for step in (convolution.norm, convolution.activation):
        x = x if step is None else step(x)
    return x


def in_radians(rows: Tensor, columns: int = 6) -> Tensor:
    """The last of their columns is an angle in degrees."""
    return rows * torch.tensor([1] * (columns - 1) + [math.pi / 180], device=rows.device)


def _roi_align(layer: Any, input: Tensor, rois: Tensor) -> Tensor:
    grid = (layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned)
    return ops.roi_align(input, rois, *grid)


def _roi_pool(layer: Any, input: Tensor, rois: Tensor) -> Tensor:
    return ops.roi_pool(input, rois, layer.output_size, layer.spatial_scale)


def _roi_align_rotated(layer: Any, input: Tensor, rois: Tensor) -> Tensor:
    grid = (layer.output_size, layer.spatial_scale, layer.sampling_ratio)
    return ops.roi_align_rotated(input, in_radians(rois), *grid)


def pool_rois(pooler: Any, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
    """What an ROIPooler gives for rows that start with their image's index."""
    layers = pooler.level_poolers
    if len(layers) == 1:
        pooled: Tensor = layers[0](maps[0], rois)
        return pooled
    scales = tuple(float(layer.spatial_scale) for layer in layers)
    canonical = {
        "canonical_scale": pooler.canonical_box_size,
        "canonical_level": pooler.canonical_level,
    }
    areas, first = ops.level_areas(scales, "detectron2", **canonical), layers[0]
    if type(first) is ROIAlign:
        grid = (pooler.output_size, scales, first.sampling_ratio, first.aligned)
        return ops.multi_scale_roi_align(maps, rois, *grid, level_areas=areas)
    if type(first) is ROIAlignRotated:
        turned = (pooler.output_size, scales, first.sampling_ratio)
        return ops.multi_scale_roi_align_rotated(maps, in_radians(rois), *turned, level_areas=areas)
    sides = rois[:, 3:] - rois[:, 1:3]
    reached = sides[:, :1] * sides[:, 1:] >= torch.tensor(areas, device=rois.device)
    return pool_by_level(layers, maps, rois, reached.int().sum(1))


def _pool(pooler: Any, x: list[Tensor], box_lists: list[Any]) -> Tensor:
    columns = 5 if isinstance(pooler.level_poolers[0], ROIAlignRotated) else 4
    return pool_rois(pooler, x, as_rois([boxes.tensor for boxes in box_lists], x[0], columns))


def _hold(boxes: Any, tensor: Any) -> None:
    """Without the question whether there are any."""
    boxes.tensor = (
        tensor if isinstance(tensor, Tensor) else torch.tensor(tensor, dtype=torch.float32)
    )


def _deform_conv(layer: Any, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
    """Without the branch for an empty batch, which our operator takes."""
    x = ops.deform_conv2d(
        x, offset, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation, mask
    )
    return normalise_and_activate(layer, x)


def _batched_nms_rotated(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float
) -> Tensor:
    boxes = in_radians(boxes.float(), columns=5)
    return kept_indices(boxes, scores, idxs, iou_threshold, clockwise=False)


def _nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _batched_nms_rotated(boxes, scores, None, iou_threshold)


STAND_INS: list[StandIn] = [
    (Boxes, "__init__", _hold),
    (RotatedBoxes, "__init__", _hold),
    (ROIAlign, "forward", _roi_align),
    (RoIPool, "forward", _roi_pool),
    (ROIAlignRotated, "forward", _roi_align_rotated),
    (ROIPooler, "forward", _pool),
    *dcn_functions(_DeformConv, _ModulatedDeformConv, ops.deform_conv2d),
    (DeformConv, "forward", _deform_conv),
    (ModulatedDeformConv, "forward", _deform_conv),
    *body_stand_ins(nms_rotated, _nms_rotated),
    *body_stand_ins(batched_nms_rotated, _batched_nms_rotated),
]

# On the CPU, detectron2 itself calls torchvision's, but only with no mask and one offset group.
REFERENCES = dcn_functions(_DeformConv, _ModulatedDeformConv, torchvision.ops.deform_conv2d)
