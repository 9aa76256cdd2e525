"""mmrotate's Gliding Vertex, with rotated boxes for results."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.layers import bbox_nms
from torch import Tensor

from roideploy_export._detectors.adapters.hooks import Arguments, Hook
from roideploy_export._detectors.gliding_boxes import AREA_TIE, UPRIGHT


def deltas_of(head: Any, results: dict[str, Tensor]) -> Tensor:
    """[R,C or 1,9], as `GlidingBoxes` takes them."""
    classes = 1 if head.reg_class_agnostic else head.num_classes
    parts = {"bbox_pred": 4, "fix_pred": 4, "ratio_pred": 1}
    return torch.cat([results[name].reshape(-1, classes, n) for name, n in parts.items()], 2)


def _as_oc(boxes: Tensor) -> Tensor:
    """OpenCV's releases differ in the range of the angle, and may round one that is at its end."""
    turns = ((boxes[..., 4:].double() + UPRIGHT) / (math.pi / 2)).floor() + 1
    sides = torch.where(turns % 2 == 1, boxes[..., [3, 2]], boxes[..., 2:4])
    angles = (boxes[..., 4:] - turns * math.pi / 2).clamp(min=-math.pi / 2)
    return torch.cat([boxes[..., :2], sides, angles.to(boxes)], -1)


def _suppress(batched_nms: Any, arguments: Arguments) -> Any:
    """mmcv's IoU is far off for upright boxes that share an edge, unless all numbers are exact."""
    boxes, scores, *others = arguments
    exact = boxes.double()
    is_upright = (exact[:, 4:] + math.pi / 2).abs() < 1e-6
    unturned = torch.cat([exact[:, [0, 1, 3, 2]], torch.zeros_like(exact[:, 4:])], 1)
    _, kept = batched_nms(torch.where(is_upright, unturned, exact), scores.double(), *others)
    return torch.cat([boxes, scores[:, None]], 1)[kept], kept


def _with_ties_settled(boxes: Tensor, quadrilaterals: Tensor) -> Tensor:
    points = torch.view_as_complex(quadrilaterals.double().reshape(-1, 4, 2))
    angles = (points.roll(-1, 1) - points).angle()
    turns = torch.polar(torch.ones_like(angles), angles)
    first, last = torch.view_as_real(points[:, None] / turns[..., None]).aminmax(dim=2)
    centres = torch.view_as_real(torch.view_as_complex((first + last) / 2) * turns)
    on_edges = torch.cat([centres, last - first, angles[..., None]], 2)
    areas = (last - first).prod(2)
    is_least = areas <= areas.amin(1, keepdim=True) * (1 + AREA_TIE)
    settled = on_edges[torch.arange(len(points)), is_least.int().argmax(1)].to(boxes)
    return torch.where(is_least.sum(1, keepdim=True) > 1, settled, boxes.reshape(-1, 5))


def hooks(head: Any) -> Sequence[Hook]:
    """On the way to the photo's pixels, mmrotate takes the quadrilaterals for its rotated boxes."""
    structures = importlib.import_module("mmrotate.structures")
    module = importlib.import_module("mmrotate.models.roi_heads.bbox_heads.gv_bbox_head")

    def rescale(scale_boxes: Any, arguments: Arguments) -> Any:
        boxes, factors = arguments
        if isinstance(boxes, Tensor):
            own = structures.QuadriBoxes(boxes).convert_to(head.predict_box_type).tensor
            boxes = structures.RotatedBoxes(_with_ties_settled(own, boxes))
        return scale_boxes(structures.RotatedBoxes(_as_oc(boxes.tensor)), factors)

    return [
        Hook(module, "scale_boxes", instead=rescale),
        Hook(bbox_nms, "batched_nms", instead=_suppress),
    ]
