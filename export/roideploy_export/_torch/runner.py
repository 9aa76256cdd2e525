"""A PyTorch module as a runner."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from roideploy._core.arrays import Array
from roideploy_export._check.tensors import outliers
from roideploy_export._torch.borrow import full_precision
from roideploy_export._torch.flat import Flat, Output
from roideploy_export._torch.layers import reference_layers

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


class _OnnxTies(TorchFunctionMode):
    """PyTorch's top-k may take any of equal values. Here it takes the first, as ONNX's does.

    If one of `choices` gives the same values within the tolerance, it takes those indices instead.
    """

    def __init__(self, choices: Sequence[Array], tolerance: float) -> None:
        super().__init__()
        self._choices, self._tolerance = choices, tolerance

    def _top_k(
        self, input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> Any:
        torch.topk(input, k, dim)  # for its errors
        ranked = input.sort(dim=dim, descending=largest, stable=True)
        values, indices = (part.narrow(dim, 0, k).contiguous() for part in ranked)
        for choice in self._choices:
            if choice.shape == indices.shape and choice.max(initial=0) < input.shape[dim]:
                chosen = input.gather(dim, theirs := to_tensor(choice, input.device))
                if not outliers(to_array(values), to_array(chosen), self._tolerance).any():
                    return torch.return_types.topk((chosen, theirs))
        return torch.return_types.topk((values, indices))

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in (torch.topk, Tensor.topk) and kwargs.keys() <= _TOP_K_KEYWORDS:
            function = self._top_k
        return function(*args, **kwargs)


class ModuleRunner:
    def __init__(self, flat: Flat) -> None:
        self._flat = flat
        self.example = dict(zip(flat.input_names, map(to_array, flat.example), strict=True))
        self.dtypes: dict[str, np.dtype[Any]] = {n: a.dtype for n, a in self.example.items()}
        self.metadata: Mapping[str, str] = {}

    def outputs(
        self, feeds: Mapping[str, Array], choices: Sequence[Array] = (), tolerance: float = 0
    ) -> list[Output]:
        inputs = zip(self._flat.input_names, self._flat.example, strict=True)
        tensors = [to_tensor(feeds[name], like.device) for name, like in inputs]
        with full_precision(), reference_layers(), _OnnxTies(choices, tolerance):
            return self._flat.outputs(tensors)

    def __call__(
        self, feeds: Mapping[str, Array], choices: Sequence[Array] = (), tolerance: float = 0
    ) -> dict[str, Array]:
        """`choices` are the indices from a file's TopK nodes, which settle close calls."""
        outputs = self.outputs(feeds, choices, tolerance)
        return {output.name: to_array(output.tensor) for output in outputs}
