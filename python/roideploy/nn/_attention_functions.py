"""The functions by which mmcv and transformers compute deformable attention, on our operator."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from roideploy._core.functions import copy_of
from roideploy.ops import multi_scale_deformable_attention

Function = Callable[..., Any]
PACKAGES = ("mmcv.ops.", "transformers.models.")


def _plain(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    # The originals take weights of any type, and under autocast sample in float32.
    weights = attention_weights.to(value.dtype)
    return multi_scale_deformable_attention(
        value, value_spatial_shapes, sampling_locations, weights
    )


def _compiled(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return _plain(value, value_spatial_shapes, sampling_locations, attention_weights)


def _module_forward(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return _plain(value, value_spatial_shapes, sampling_locations, attention_weights)


def _by_level(points: Tensor, counts: Sequence[int], filler: float) -> Tensor:
    """Splits the axis of all points into levels, which are filled up to the same count."""
    most = max(counts)
    if min(counts) < most:
        spare = torch.full_like(points[:, :, :, :1], filler)
        starts = itertools.accumulate(counts, initial=0)
        places = [
            start + n if n < count else sum(counts)
            for start, count in zip(starts, counts, strict=False)
            for n in range(most)
        ]
        points = torch.cat([points, spare], 3)[:, :, :, places]
    return torch.unflatten(points, 3, (len(counts), most))


def _with_counts(original: Function) -> Function:
    """That of RT-DETRv2 and D-FINE, whose levels may have different numbers of points."""

    def attend(
        value: Tensor,
        value_spatial_shapes: Any,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        num_points_list: Sequence[int],
        method: str = "default",
    ) -> Any:
        if method != "default":  # which reads single cells, and so is another operator
            given = (value, value_spatial_shapes, sampling_locations, attention_weights)
            return original(*given, num_points_list, method)
        if value.requires_grad and value.is_cpu:
            # This view gives the gradient the original's layout. A batch norm comes before it,
            # whose backward pass on a CPU is wrong for one image with a channels-last gradient.
            value = value.movedim(1, 3).narrow(3, 0, value.shape[1]).movedim(3, 1)
        locations = _by_level(sampling_locations, num_points_list, -1)
        weights = _by_level(attention_weights, num_points_list, 0)
        return _plain(value, value_spatial_shapes, locations, weights)

    return attend


class _CompiledFunction:
    """In the place of mmcv's autograd function, which needs its CUDA kernel."""

    apply = staticmethod(_compiled)


def _parameters(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)


def equal_of(original: Any) -> Any:
    """What computes the same with our operator, if its parameters are the known ones."""
    is_defined = isinstance(original, FunctionType | type)
    if not is_defined or not str(original.__module__).startswith(PACKAGES):
        return None
    equal: Function
    match original.__qualname__:
        case "MultiScaleDeformableAttnFunction":
            is_known = _parameters(original.forward)[1:] == _parameters(_compiled)
            return _CompiledFunction if is_known else None
        case "multi_scale_deformable_attn_pytorch" | "multi_scale_deformable_attention":
            equal = _plain
        case "multi_scale_deformable_attention_v2":
            equal = _with_counts(copy_of(original))
        case "MultiScaleDeformableAttention.forward":
            equal = _module_forward
        case _:
            return None
    return equal if _parameters(original) == _parameters(equal) else None
