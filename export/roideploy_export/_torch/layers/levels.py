"""Pools each box from its own level of a pyramid."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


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
