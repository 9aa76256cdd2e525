"""mmdetection's and mmrotate's extractors, which pool each level's boxes in a loop."""

from collections.abc import Sequence
from typing import Any

from mmcv.ops import RoIAlign, RoIAlignRotated
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from torch import Tensor

from roideploy import ops
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.common import pool_by_level


def _pool_in_one_node(extractor: Any, feats: Sequence[Tensor], rois: Tensor) -> Tensor | None:
    """If there is such a node for its layers."""
    layer = extractor.roi_layers[0]
    scales = tuple(each.spatial_scale for each in extractor.roi_layers)[: len(feats)]
    areas = ops.level_areas(scales, "mmdetection", finest_scale=extractor.finest_scale)
    if type(layer) is RoIAlignRotated:
        turned = (layer.output_size, scales, layer.sampling_ratio, layer.aligned, layer.clockwise)
        return ops.multi_scale_roi_align_rotated(feats, rois, *turned, level_areas=areas)
    if type(layer) is RoIAlign and (layer.pool_mode == "avg" or layer.use_torchvision):
        grid = (layer.output_size, scales, layer.sampling_ratio, layer.aligned)
        return ops.multi_scale_roi_align(feats, rois, *grid, level_areas=areas)
    return None


def extractor_stand_in(stock: Any) -> StandIn:
    def extract(
        extractor: Any, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: Any = None
    ) -> Any:
        if len(feats) == 1:
            return extractor.roi_layers[0](feats[0], rois)
        is_plain = (
            roi_scale_factor is None and type(extractor).map_roi_levels is stock.map_roi_levels
        )
        if is_plain and (pooled := _pool_in_one_node(extractor, feats, rois)) is not None:
            return pooled
        levels = extractor.map_roi_levels(rois, len(feats))
        if roi_scale_factor is not None:
            rois = extractor.roi_rescale(rois, roi_scale_factor)
        return pool_by_level(extractor.roi_layers, feats, rois, levels)

    return stock, "forward", extract


STAND_INS = [extractor_stand_in(SingleRoIExtractor)]
