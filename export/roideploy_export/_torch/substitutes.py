"""PyTorch's own functions that the dynamo exporter lacks, or in which it silently fixes a size."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    has_sizes = any(isinstance(leaf, torch.SymInt) for leaf in tree_leaves(data))
    return (torch.tensor if has_sizes else torch.as_tensor)(data, dtype=dtype, device=device)


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    dtype = options.get("dtype") or torch.get_default_dtype()
    if isinstance(steps, int) or not dtype.is_floating_point:
        return torch.linspace(start, end, steps, **options)
    exact = torch.promote_types(dtype, torch.float32)
    numbers = torch.arange(steps, device=options.get("device")).to(exact)
    last = numbers[-1:].clamp(min=1)
    spaced: Tensor = start + numbers * ((torch.zeros_like(last) + end - start) / last)
    return spaced.to(dtype)


def _running_extreme(kind: str, input: Tensor, dim: int) -> Any:
    """Its memory is the square of that axis, which in Grounding DINO is a caption's length."""
    values = input.movedim(dim, -1)
    places = torch.arange(values.shape[-1], device=input.device)
    is_before = places <= places[:, None]
    seen = values[..., torch.where(is_before, places, 0)]
    extremes = getattr(seen, f"a{kind}")(-1)
    last = torch.where(is_before & (seen == extremes[..., None]), places, 0).amax(-1)
    named = getattr(torch.return_types, f"cum{kind}")
    return named((extremes.movedim(-1, dim), last.movedim(-1, dim)))


_SUBSTITUTES: dict[Any, Any] = {
    torch.as_tensor: _as_tensor,
    torch.linspace: _linspace,
    **dict.fromkeys((torch.cummax, Tensor.cummax), functools.partial(_running_extreme, "max")),
    **dict.fromkeys((torch.cummin, Tensor.cummin), functools.partial(_running_extreme, "min")),
}


class Substitutes(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _SUBSTITUTES.get(function, function)(*args, **(kwargs or {}))
