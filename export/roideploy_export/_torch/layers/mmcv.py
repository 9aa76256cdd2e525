"""mmcv's poolings, deformable convolutions and rotated NMS."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.ops.deform_conv import DeformConv2d, DeformConv2dFunction
from mmcv.ops.deform_roi_pool import DeformRoIPoolFunction
from mmcv.ops.modulated_deform_conv import ModulatedDeformConv2dFunction
from mmcv.ops.nms import batched_nms, nms_rotated
from mmcv.ops.roi_align import RoIAlignFunction
from mmcv.ops.roi_align_rotated import RoIAlignRotatedFunction
from mmcv.ops.roi_pool import RoIPoolFunction
from torch import Tensor

from roideploy import ops
from roideploy._core.functions import copy_of
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.common import dcn_functions, kept_indices
from roideploy_export._torch.layers.functions import body_stand_ins, function_stand_ins

_own_batched_nms = copy_of(batched_nms)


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


def _deform_conv(layer: Any, x: Tensor, offset: Tensor) -> Tensor:
    """Without the branch that pads a map smaller than the kernel, which our operator takes."""
    return ops.deform_conv2d(
        x, offset, layer.weight, None, layer.stride, layer.padding, layer.dilation
    )


def _with_detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes, scores[:, None]], 1)[kept], kept


def _nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    del labels  # mmcv's kernel lets boxes with different labels suppress each other
    kept = kept_indices(dets, scores, None, iou_threshold, clockwise=clockwise)
    return _with_detections(dets, scores, kept)


def _batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> Any:
    if nms_cfg is None or nms_cfg.get("type") not in ("nms_rotated", nms_rotated):
        return _own_batched_nms(boxes, scores, idxs, nms_cfg, class_agnostic)
    max_num = nms_cfg.get("max_num", -1)
    if nms_cfg.get("class_agnostic", class_agnostic):  # which mmcv forgets for many boxes
        is_crowd = torch.ones_like(scores).float().sum() >= nms_cfg.get("split_thr", 10000)
        idxs = torch.where(is_crowd, idxs, 0)
    kept = kept_indices(
        boxes,
        scores,
        idxs,
        nms_cfg["iou_threshold"],
        clockwise=nms_cfg.get("clockwise", True),
        max_output=max_num if max_num > 0 else None,
    )
    return _with_detections(boxes, scores, kept)


STAND_INS: list[StandIn] = [
    *function_stand_ins(RoIAlignFunction, _roi_align),
    *function_stand_ins(RoIAlignRotatedFunction, ops.roi_align_rotated),
    *function_stand_ins(RoIPoolFunction, ops.roi_pool_unrounded),
    *function_stand_ins(DeformRoIPoolFunction, ops.deform_roi_pool),
    *dcn_functions(DeformConv2dFunction, ModulatedDeformConv2dFunction, ops.deform_conv2d),
    (DeformConv2d, "forward", _deform_conv),
    *body_stand_ins(nms_rotated, _nms_rotated),
    *body_stand_ins(batched_nms, _batched_nms),
]
