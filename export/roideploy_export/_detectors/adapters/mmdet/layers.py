"""Stand-ins for those of mmdetection's layers that do not export well."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from mmcv.cnn import GeneralizedAttention
from mmcv.ops import SimpleRoIAlign
from mmdet.models.backbones.swin import ShiftWindowMSA
from mmdet.models.layers import AdaptivePadding
from mmdet.models.necks import BFP, FPN_CARAFE
from mmdet.models.roi_heads import (
    BBoxHead,
    FeatureRelayHead,
    GenericRoIExtractor,
    HybridTaskCascadeRoIHead,
    SCNetRoIHead,
    htc_roi_head,
    scnet_roi_head,
)
from torch import Tensor

from roideploy_export._detectors.adapters.mmdet.point_rend import pool_at_centres
from roideploy_export._detectors.adapters.windows import attend_to_tokens, on_the_device
from roideploy_export._torch.layers import patched


def _pad_to_patches(layer: Any, x: Tensor) -> Tensor:
    """It pads whether or not the example needs it."""
    padding = []
    for axis in (1, 0):
        length, stride = x.shape[2 + axis], layer.stride[axis]
        reach = (layer.kernel_size[axis] - 1) * layer.dilation[axis] + 1
        missing = (length + stride - 1) // stride * stride - length + reach - stride
        missing = missing if reach >= stride else (missing + abs(missing)) // 2
        before = missing // 2 if layer.padding == "same" else 0
        padding += [before, missing - before]
    return torch.nn.functional.pad(x, padding)


def _attend(layer: Any, query: Tensor, hw_shape: tuple[int, int]) -> Tensor:
    return attend_to_tokens(query, hw_shape, layer.w_msa, layer.window_size, layer.shift_size)


def _predict_from_mean(head: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Without the question whether `x` is empty."""
    x = head.avg_pool(x).flatten(1) if head.with_avg_pool else x
    return head.fc_cls(x), head.fc_reg(x)


def _pool_every_level(
    extractor: Any, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: Any = None
) -> Any:
    """Without the question whether there are any boxes."""
    if len(feats) == 1:
        return extractor.roi_layers[0](feats[0], rois)
    if roi_scale_factor is not None:
        rois = extractor.roi_rescale(rois, roi_scale_factor)
    pooled = [layer(level, rois) for layer, level in zip(extractor.roi_layers, feats, strict=False)]
    if extractor.with_pre:
        pooled = [*map(extractor.pre_module, pooled)]
    is_sum = extractor.aggregation == "sum"
    merged = functools.reduce(torch.add, pooled) if is_sum else torch.cat(pooled, 1)
    return extractor.post_module(merged) if extractor.with_post else merged


def _trusting_its_branch(method: Callable[..., Any]) -> Callable[..., Any]:
    """That asks whether two poolings give the same sides, which no input changes."""

    def call(*arguments: Any, **named: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "", torch.jit.TracerWarning, method.__module__)
            return method(*arguments, **named)

    return call


def _average_to(pooled: Tensor, size: Sequence[Any]) -> Tensor:
    """With a size that the trace takes for a constant, and no question whether there are boxes."""
    new = int(size[0]), int(size[1])
    kernel, rests = zip(*map(divmod, map(int, pooled.shape[2:]), new), strict=True)
    if any(rests):
        return torch.nn.functional.adaptive_avg_pool2d(pooled, new)
    return torch.nn.functional.avg_pool2d(pooled, kernel)  # which needs no known shape


def _add_own_images_context(_head: Any, pooled: Tensor, context: Tensor, rois: Tensor) -> Tensor:
    """Without a loop over the images."""
    return pooled + context.index_select(0, rois[:, 0].clamp(min=0).long())


def _relay(head: Any, x: Tensor) -> Any:
    """Without the question whether `x` is empty."""
    side = head.roi_feat_size
    return head.upsample(head.fc(x).reshape(-1, head.out_conv_channels, side, side))


def _embed_positions(
    layer: Any, *sizes: Any, stock: Any = GeneralizedAttention.get_position_embedding
) -> Any:
    """Its linspace exports as a division by zero for one cell, and its arange as integers."""
    arange = torch.arange
    counters = {
        "linspace": lambda _start, _end, count: arange(count).float(),
        "arange": lambda _start, end: arange(math.ceil(end)).float(),
    }
    with patched([(torch, name, counter) for name, counter in counters.items()]):
        return stock(layer, *sizes)


def _max_pool_to(x: Tensor, size: Sequence[Any], max_window: int) -> Tensor:
    """adaptive_max_pool2d, which exports only for a fixed size. No window has more cells a side."""
    for axis, new in zip((2, 3), size, strict=True):
        places = torch.arange(new, device=x.device)
        old, new = (on_the_device(length, x.device) for length in (x.shape[axis], new))
        firsts, lasts = places * old // new, ((places + 1) * old - 1) // new
        cells = (x.index_select(axis, torch.minimum(firsts + n, lasts)) for n in range(max_window))
        x = functools.reduce(torch.maximum, cells)
    return x


def _balance(neck: Any, levels: Sequence[Tensor], stock: Any = BFP.forward) -> Any:
    steps = max(neck.refine_level, neck.num_levels - 1 - neck.refine_level)

    def pool(x: Tensor, output_size: Sequence[Any]) -> Tensor:
        return _max_pool_to(x, output_size, 2**steps + 1)

    with patched([(torch.nn.functional, "adaptive_max_pool2d", pool)]):
        return stock(neck, levels)


def _add_cropped(_neck: Any, level: Tensor, enlarged: Tensor) -> Tensor:
    """Without the question whether their sides differ."""
    return level + enlarged[:, :, : level.shape[2], : level.shape[3]]


def patches() -> AbstractContextManager[None]:
    return patched(
        [
            (AdaptivePadding, "forward", _pad_to_patches),
            (ShiftWindowMSA, "forward", _attend),
            (GeneralizedAttention, "get_position_embedding", _embed_positions),
            (SimpleRoIAlign, "forward", pool_at_centres),
            (FPN_CARAFE, "tensor_add", _add_cropped),
            (BFP, "forward", _balance),
            (GenericRoIExtractor, "forward", _pool_every_level),
            (BBoxHead, "forward", _predict_from_mean),
            *(
                (head, name, _trusting_its_branch(getattr(head, name)))
                for head in (HybridTaskCascadeRoIHead, SCNetRoIHead)
                for name in ("_bbox_forward", "_mask_forward")
            ),
            (htc_roi_head, "adaptive_avg_pool2d", _average_to),
            (scnet_roi_head, "adaptive_avg_pool2d", _average_to),
            (SCNetRoIHead, "_fuse_glbctx", _add_own_images_context),
            (FeatureRelayHead, "forward", _relay),
        ]
    )
