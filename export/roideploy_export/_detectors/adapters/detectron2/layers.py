"""Stand-ins for those of detectron2's layers that do not export well."""

import sys
from contextlib import AbstractContextManager
from typing import Any

import torch
from detectron2.layers import Conv2d
from torch import Tensor

from roideploy_export._detectors.adapters.windows import attend_to_tokens
from roideploy_export._torch.layers import StandIn, patched
from roideploy_export._torch.layers.detectron2 import normalise_and_activate


def _convolve(layer: Any, x: Any) -> Any:
    """Without the question whether `x` is empty, which only training needs."""
    return normalise_and_activate(layer, layer._conv_forward(x, layer.weight, layer.bias))


def _padding(length: Any, multiple: int) -> Any:
    return (length + multiple - 1) // multiple * multiple - length


def _embed(layer: Any, x: Tensor) -> Any:
    down, across = (_padding(x.shape[2 + axis], layer.patch_size[axis]) for axis in (0, 1))
    x = layer.proj(torch.nn.functional.pad(x, (0, across, 0, down)))
    return x if layer.norm is None else layer.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _merge(layer: Any, x: Tensor, height: Any, width: Any) -> Any:
    x = x.reshape(x.shape[0], height, width, x.shape[2])
    x = torch.nn.functional.pad(x, (0, 0, 0, _padding(width, 2), 0, _padding(height, 2)))
    quarters = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
    return layer.reduction(layer.norm(torch.cat(quarters, 3).flatten(1, 2)))


def _run_stage(stage: Any, x: Tensor, height: Any, width: Any) -> tuple[Any, ...]:
    for block in stage.blocks:
        windows = block.attn, block.window_size, block.shift_size
        x = x + attend_to_tokens(block.norm1(x), (height, width), *windows)
        x = x + block.mlp(block.norm2(x))
    if stage.downsample is None:
        return x, height, width, x, height, width
    return x, height, width, stage.downsample(x, height, width), (height + 1) // 2, (width + 1) // 2


def _swin_stand_ins() -> list[StandIn]:
    """That backbone branches on the maps' sizes."""
    swin = sys.modules.get("detectron2.modeling.backbone.swin")
    if swin is None:  # as in release 0.6
        return []
    return [
        (swin.PatchEmbed, "forward", _embed),
        (swin.PatchMerging, "forward", _merge),
        (swin.BasicLayer, "forward", _run_stage),
    ]


def patches() -> AbstractContextManager[None]:
    return patched([(Conv2d, "forward", _convolve), *_swin_stand_ins()])
