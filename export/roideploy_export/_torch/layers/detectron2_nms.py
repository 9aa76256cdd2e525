"""detectron2's rotated NMS."""

from detectron2.layers.nms import batched_nms_rotated, nms_rotated
from torch import Tensor

from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.bodies import body_stand_ins
from roideploy_export._torch.layers.detectron2 import in_radians
from roideploy_export._torch.layers.rotated_nms import kept_indices


def _batched_nms_rotated(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float
) -> Tensor:
    boxes = in_radians(boxes.float(), columns=5)
    return kept_indices(boxes, scores, idxs, iou_threshold, clockwise=False)


def _nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _batched_nms_rotated(boxes, scores, None, iou_threshold)


STAND_INS: list[StandIn] = [
    *body_stand_ins(nms_rotated, _nms_rotated),
    *body_stand_ins(batched_nms_rotated, _batched_nms_rotated),
]
