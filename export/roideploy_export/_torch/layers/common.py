"""What the stand-ins for detectron2 and for OpenMMLab's packages share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from roideploy import ops
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.functions import function_stand_ins

# The length of rotated NMS's output, where the exporter leaves the number of boxes open.
_MAX_OUTPUT = 1 << 16


def pool_by_level(
    layers: Sequence[Callable[[Tensor, Tensor], Tensor]],
    maps: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
) -> Tensor:
    """For poolings that have no pyramid node. Each level gets the others' boxes as padding."""
    pooled = [
        layer(level, torch.where(levels[:, None] == n, rois, -1.0))
        for n, (layer, level) in enumerate(zip(layers, maps, strict=False))
    ]
    return sum(pooled[1:], pooled[0])


def kept_indices(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    *,
    clockwise: bool,
    max_output: int | None = None,
) -> Tensor:
    """Rotated NMS whose result is as long as the boxes that it keeps, as the frameworks' is.

    That is int64, best first. Angles are in radians, and with no groups all boxes are rivals.
    """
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


def dcn_functions(plain: type, modulated: type, convolve: Callable[..., Tensor]) -> list[StandIn]:
    """For the two functions of DCN's original extension, whose arguments both frameworks kept.

    `convolve` has torchvision's signature, so the shapes tell it both numbers of groups.
    """

    def without_mask(input: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
        return convolve(input, offset, weight, None, *options[:3])

    def with_mask(input: Tensor, offset: Tensor, mask: Tensor, *rest: Any) -> Tensor:
        """The rest starts with the weight, the bias, the stride, the padding and the dilation."""
        return convolve(input, offset, *rest[:5], mask=mask)

    return [*function_stand_ins(plain, without_mask), *function_stand_ins(modulated, with_mask)]
