"""mmcv's CARAFE, which enlarges a map with predicted weights. It becomes standard nodes."""

import functools
from typing import Any

import torch
from mmcv.ops.carafe import CARAFEFunction, CARAFENaiveFunction, CARAFEPack
from torch import Tensor
from torch.nn import functional

from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.functions import function_stand_ins


def _reassembled(features: Tensor, weights: Tensor, kernel: int, scale: int) -> Tensor:
    """`weights` are [N,H,W,scale²,kernel²]. One row of the kernel is taken at a time."""
    (images, channels, height, width), reach = features.shape, kernel // 2
    padded = functional.pad(features, [reach] * 4).permute(0, 2, 3, 1)
    shifts = [padded[:, :, x : (x - 2 * reach) or None] for x in range(kernel)]
    neighbours = torch.stack(shifts, 3)
    products = (
        row @ neighbours[:, y : (y - 2 * reach) or None]
        for y, row in enumerate(weights.split(kernel, 4))
    )
    cells = functools.reduce(torch.add, products).reshape(-1, width, scale, scale, int(channels))
    larger: Tensor = cells.transpose(1, 2).reshape(
        images, height * scale, width * scale, int(channels)
    )
    return larger.permute(0, 3, 1, 2)


def _by_groups(features: Tensor, weights: Tensor, kernel: int, groups: int, scale: int) -> Tensor:
    channels = features.split(int(features.shape[1]) // groups, 1)
    parts = zip(channels, weights.split(kernel**2, 4), strict=True)
    return torch.cat([_reassembled(*part, kernel, scale) for part in parts], 1)


def _carafe(features: Tensor, masks: Tensor, kernel: int, groups: int, scale: int) -> Tensor:
    (images, _, height, width), taps = features.shape, groups * kernel**2
    cells = masks.permute(0, 2, 3, 1).reshape(-1, scale, width, scale, taps).transpose(1, 2)
    weights = cells.reshape(images, height, width, scale**2, taps)
    return _by_groups(features, weights, kernel, groups, scale)


def _pack(layer: Any, x: Tensor) -> Tensor:
    """Its weights are not shuffled out to the larger map and back."""
    kernel, groups, scale = layer.up_kernel, layer.up_group, layer.scale_factor
    logits = layer.content_encoder(layer.channel_compressor(x)).permute(0, 2, 3, 1)
    by_cell = logits.reshape(-1, groups, kernel**2, scale**2).permute(0, 3, 1, 2).softmax(3)
    weights = by_cell.reshape(*logits.shape[:3], scale**2, groups * kernel**2)
    return _by_groups(x, weights, kernel, groups, scale)


STAND_INS: list[StandIn] = [
    *function_stand_ins(CARAFEFunction, _carafe),
    *function_stand_ins(CARAFENaiveFunction, _carafe),
    (CARAFEPack, "forward", _pack),
]
