"""detectron2's poolers. Its ROIAlign calls torchvision's, which is mapped already."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.layers import ROIAlign, ROIAlignRotated
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor

from roideploy import ops
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.levels import pool_by_level


def _in_radians(rois: Tensor) -> Tensor:
    return rois * torch.tensor([1, 1, 1, 1, 1, math.pi / 180], device=rois.device)


def _roi_align_rotated(layer: Any, input: Tensor, rois: Tensor) -> Tensor:
    grid = (layer.output_size, layer.spatial_scale, layer.sampling_ratio)
    return ops.roi_align_rotated(input, _in_radians(rois), *grid)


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
    sides = rois[:, 3:5] if isinstance(first, ROIAlignRotated) else rois[:, 3:] - rois[:, 1:3]
    reached = sides[:, :1] * sides[:, 1:] >= torch.tensor(areas, device=rois.device)
    return pool_by_level(layers, maps, rois, reached.int().sum(1))


def _pool(pooler: Any, x: list[Tensor], box_lists: list[Any]) -> Tensor:
    rois = [
        torch.cat([torch.full_like(boxes.tensor[:, :1], image), boxes.tensor], 1)
        for image, boxes in enumerate(box_lists)
    ]
    return pool_rois(pooler, x, torch.cat(rois))


STAND_INS: list[StandIn] = [
    (ROIAlignRotated, "forward", _roi_align_rotated),
    (ROIPooler, "forward", _pool),
]
