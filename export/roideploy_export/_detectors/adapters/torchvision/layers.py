"""Stand-ins for those of torchvision's layers that do not export well."""

import warnings
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torchvision.models import swin_transformer
from torchvision.models.swin_transformer import shifted_window_attention
from torchvision.ops import FrozenBatchNorm2d

from roideploy_export._detectors.adapters.windows import attend_in_windows
from roideploy_export._torch.layers import patched


def _as_batch_norm(module: Any, x: Tensor) -> Tensor:
    """Which the exporters fold into the convolution before it. Its epsilon may not be 0."""
    statistics = (module.running_mean, module.running_var, module.weight, module.bias)
    return torch.nn.functional.batch_norm(x, *statistics, eps=max(module.eps, 1e-30))


def _shifted_window_attention(
    x: Tensor,
    qkv_weight: Tensor,
    proj_weight: Tensor,
    position_bias: Tensor,
    window: list[int],
    heads: int,
    shift_size: list[int],
    **options: Any,
) -> Tensor:
    """The stock function decides in Python whether to shift. Here it gets one window an image."""

    def attend(windows: Tensor, mask: Tensor | None) -> Tensor:
        bias = position_bias if mask is None else position_bias + mask
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            attended: Tensor = shifted_window_attention(
                windows, qkv_weight, proj_weight, bias, window, heads, [0, 0], **options
            )
        return attended

    return attend_in_windows(x, window, shift_size, attend, shifts_one=False)


def patches() -> AbstractContextManager[None]:
    return patched(
        [
            (FrozenBatchNorm2d, "forward", _as_batch_norm),
            (swin_transformer, "shifted_window_attention", _shifted_window_attention),
        ]
    )
