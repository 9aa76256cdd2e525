"""Box arithmetic on tensors of fixed shapes. A row that would be dropped is marked instead."""

from typing import Any

import torch
from torch import Tensor

from roideploy import ops

# TensorRT's TopK takes no more.
_MOST_TOP_K = 3840
_NEVER = -1e30


def decode(coder: Any, deltas: Tensor, boxes: Tensor) -> Tensor:
    """Moves and scales boxes as torchvision's BoxCoder does. The two broadcast."""
    deltas = deltas / torch.tensor(
        [float(weight) for weight in coder.weights], device=deltas.device
    )
    size = boxes[..., 2:] - boxes[..., :2]
    centre = deltas[..., :2] * size + (boxes[..., :2] + 0.5 * size)
    half = 0.5 * (deltas[..., 2:].clamp(max=coder.bbox_xform_clip).exp() * size)
    return torch.cat([centre - half, centre + half], -1)


def clip(boxes: Tensor, corner: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """The boxes [B,N,4] within their images, and whether both sides are still `least` long."""
    boxes = torch.minimum(boxes.clamp(min=0), corner)
    return boxes, (boxes[..., 2:] - boxes[..., :2]).amin(-1) >= least


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """From [B,N] or [B,N,4], by [B,K]."""
    return rows.gather(1, indices if rows.ndim == 2 else indices[..., None].expand(-1, -1, 4))


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` greatest of [B,N], which may have fewer: scores, indices, and which exist."""
    scores = torch.nn.functional.pad(scores, (0, count), value=_NEVER)
    if count <= _MOST_TOP_K:
        scores, indices = scores.topk(count)
    else:  # empty boxes suppress nothing, so this only sorts
        empty = torch.zeros_like(scores)
        indices = ops.padded_nms(
            empty[..., None].expand(-1, -1, 4), scores, empty.int(), 1.0, count
        ).long()
        scores = take(scores, indices)
    real = scores > _NEVER
    return scores, torch.where(real, indices, 0), real


def suppress(
    boxes: Tensor, scores: Tensor, groups: Tensor, live: Tensor, threshold: float, count: int
) -> tuple[Tensor, Tensor]:
    """The indices [B,count] of those kept, best first, and whether each is one."""
    kept = ops.padded_nms(boxes, scores, torch.where(live, groups, -1), threshold, count).long()
    return kept.clamp(min=0), kept >= 0
