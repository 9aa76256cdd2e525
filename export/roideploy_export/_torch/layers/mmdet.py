"""mmdetection's extractor, which pools each level's boxes in a loop."""

from collections.abc import Sequence
from typing import Any

from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from torch import Tensor

from roideploy import ops
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.levels import pool_by_level
from roideploy_export._torch.layers.mmcv import is_plain_roi_align


def _extract(
    extractor: Any, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
) -> Tensor:
    layers = extractor.roi_layers
    if len(feats) == 1:
        pooled: Tensor = layers[0](feats[0], rois)
        return pooled
    has_stock_levels = type(extractor).map_roi_levels is SingleRoIExtractor.map_roi_levels
    if has_stock_levels and roi_scale_factor is None and is_plain_roi_align(layers[0]):
        scales = tuple(layer.spatial_scale for layer in layers)[: len(feats)]
        areas = ops.level_areas(scales, "mmdetection", finest_scale=extractor.finest_scale)
        grid = (layers[0].output_size, scales, layers[0].sampling_ratio, layers[0].aligned)
        return ops.multi_scale_roi_align(feats, rois, *grid, level_areas=areas)
    levels = extractor.map_roi_levels(rois, len(feats))
    if roi_scale_factor is not None:
        rois = extractor.roi_rescale(rois, roi_scale_factor)
    return pool_by_level(layers, feats, rois, levels)


STAND_INS: list[StandIn] = [(SingleRoIExtractor, "forward", _extract)]
