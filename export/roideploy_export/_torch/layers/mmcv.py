"""mmcv's poolings."""

from typing import Any

from mmcv.ops.deform_roi_pool import DeformRoIPoolFunction
from mmcv.ops.roi_align import RoIAlignFunction
from mmcv.ops.roi_align_rotated import RoIAlignRotatedFunction
from mmcv.ops.roi_pool import RoIPoolFunction
from torch import Tensor

from roideploy import ops
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.functions import function_stand_ins


def _roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    grid = (output_size, spatial_scale, sampling_ratio, aligned)
    return ops.roi_align(input, rois, *grid, mode=pool_mode)


STAND_INS: list[StandIn] = [
    *function_stand_ins(RoIAlignFunction, _roi_align),
    *function_stand_ins(RoIAlignRotatedFunction, ops.roi_align_rotated),
    *function_stand_ins(RoIPoolFunction, ops.roi_pool_unrounded),
    *function_stand_ins(DeformRoIPoolFunction, ops.deform_roi_pool),
]
