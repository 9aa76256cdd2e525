"""A stand-in for the frameworks' frozen batch norms."""

from typing import Any

import torch
from torch import Tensor


def as_batch_norm(module: Any, x: Tensor) -> Tensor:
    """Which the exporters fold into the convolution before it. Its epsilon may not be 0."""
    statistics = (module.running_mean, module.running_var, module.weight, module.bias)
    return torch.nn.functional.batch_norm(x, *statistics, eps=max(module.eps, 1e-30))
