"""mmcv's rotated NMS, alone and through `batched_nms`."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.ops.nms import batched_nms, nms_rotated
from torch import Tensor

from roideploy._core.functions import copy_of
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.bodies import body_stand_ins
from roideploy_export._torch.layers.rotated_nms import kept_indices

_own_batched_nms = copy_of(batched_nms)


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
    kept = kept_indices(
        boxes,
        scores,
        None if nms_cfg.get("class_agnostic", class_agnostic) else idxs,
        nms_cfg["iou_threshold"],
        clockwise=nms_cfg.get("clockwise", True),
        max_output=max_num if max_num > 0 else None,
    )
    return _with_detections(boxes, scores, kept)


STAND_INS: list[StandIn] = [
    *body_stand_ins(nms_rotated, _nms_rotated),
    *body_stand_ins(batched_nms, _batched_nms),
]
