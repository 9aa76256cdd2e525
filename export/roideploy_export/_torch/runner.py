"""A PyTorch module as a runner."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from roideploy._core.arrays import Array
from roideploy_export._torch.borrow import full_precision
from roideploy_export._torch.flat import Flat, Output
from roideploy_export._torch.layers.references import reference_deform_convs

_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
_TOP_K_KEYWORDS = {"input", "k", "dim", "largest", "sorted"}


def to_array(tensor: Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy(force=True).astype(_BFLOAT16)
    return tensor.numpy(force=True)


def to_tensor(array: Array, device: torch.device | None = None) -> Tensor:
    """A copy."""
    if array.dtype == _BFLOAT16:
        return torch.tensor(array.astype(np.float32), device=device).bfloat16()
    return torch.tensor(np.array(array, order="C"), device=device)


def _stable_top_k(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    torch.topk(input, k, dim)  # for its errors
    ranked = input.sort(dim=dim, descending=largest, stable=True)
    values, indices = (part.narrow(dim, 0, k).contiguous() for part in ranked)
    return torch.return_types.topk((values, indices))


class _OnnxTies(TorchFunctionMode):
    """PyTorch's top-k may take any of equal values. Here it takes the first, as ONNX's does."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in (torch.topk, Tensor.topk) and kwargs.keys() <= _TOP_K_KEYWORDS:
            function = _stable_top_k
        return function(*args, **kwargs)


class ModuleRunner:
    def __init__(self, flat: Flat) -> None:
        self._flat = flat
        self.example = dict(zip(flat.input_names, map(to_array, flat.example), strict=True))
        self.dtypes: dict[str, np.dtype[Any]] = {n: a.dtype for n, a in self.example.items()}
        self.metadata: Mapping[str, str] = {}

    def outputs(self, feeds: Mapping[str, Array]) -> list[Output]:
        inputs = zip(self._flat.input_names, self._flat.example, strict=True)
        tensors = [to_tensor(feeds[name], like.device) for name, like in inputs]
        with full_precision(), reference_deform_convs(), _OnnxTies():
            return self._flat.outputs(tensors)

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return {output.name: to_array(output.tensor) for output in self.outputs(feeds)}
