"""Rotated NMS whose result is as long as the boxes that it keeps, as the frameworks' is."""

import torch
from torch import Tensor

from roideploy import ops

# The length of the node's output, where the exporter leaves the number of boxes open.
_MAX_OUTPUT = 1 << 16


def kept_indices(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    *,
    clockwise: bool,
    max_output: int | None = None,
) -> Tensor:
    """int64, best first. Angles are in radians, and with no groups all boxes are rivals."""
    if max_output is None:
        count = boxes.shape[0]
        max_output = max(count, 1) if isinstance(count, int) else _MAX_OUTPUT
    if groups is None:
        groups = torch.zeros_like(scores, dtype=torch.int32)
    else:  # to the frameworks a negative group is one like any other, and not padding
        groups = groups.int()
        groups = torch.where(groups < 0, groups + (1 << 30), groups)
    kept = ops.padded_nms_rotated(
        boxes, scores, groups, float(iou_threshold), max_output, clockwise=clockwise
    )
    return kept[kept >= 0].long()
