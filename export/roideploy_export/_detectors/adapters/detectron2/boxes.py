"""detectron2's boxes. Its rotated ones turn counter-clockwise, in degrees."""

import math
from typing import Any

import torch
from detectron2.modeling.box_regression import Box2BoxTransformRotated
from torch import Tensor

from roideploy_export._detectors.boxes import Coding, UprightBoxes
from roideploy_export._detectors.description import BoxKind
from roideploy_export._detectors.rotated_boxes import WHOLE_TURN, RotatedBoxes, clip_nearly_upright

_DEGREE = -math.pi / 180  # in the graph's unit


def is_rotated(transform: Any) -> bool:
    return isinstance(transform, Box2BoxTransformRotated)


def kind_of(transform: Any) -> BoxKind:
    weights = [float(weight) for weight in transform.weights]
    coding = Coding(weights, float(transform.scale_clamp))
    if is_rotated(transform):
        return RotatedBoxes(coding, -1.0, WHOLE_TURN, clip_nearly_upright)
    return UprightBoxes(coding)


def _with_angles_times(factor: float, rows: Tensor, upright_columns: int) -> Tensor:
    if int(rows.shape[1]) == upright_columns:
        return rows
    return rows * torch.tensor([1.0] * upright_columns + [factor], device=rows.device)


def to_graph(boxes: Tensor) -> Tensor:
    return _with_angles_times(_DEGREE, boxes, 4)


def from_graph(boxes: Tensor) -> Tensor:
    return _with_angles_times(1 / _DEGREE, boxes, 4)


def rois_from_graph(rois: Tensor) -> Tensor:
    return _with_angles_times(1 / _DEGREE, rois, 5)
