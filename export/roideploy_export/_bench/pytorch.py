"""Measurements through PyTorch, which alone has backward passes and channels-last tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from roideploy._core.extras import require

require("torch")

import numpy as np
import torch
from torch import Tensor

from roideploy._core import native
from roideploy._torch.library import OPS
from roideploy_export._bench import contenders
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import OURS, VARIANTS, Result, check_and_time, result_of
from roideploy_export._bench.workloads import Array, Workload

# What makes float32 NCHW, and each of the variants.
LAYOUTS: tuple[Callable[[Tensor], Tensor], ...] = (
    Tensor.detach,
    Tensor.half,
    lambda t: t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t,
)


def forward_contender(call: Callable[[], Tensor]) -> Contender:
    return Contender(call, lambda output: output.float().numpy(force=True))


def gradients_contender(output: Tensor, leaves: Sequence[Tensor]) -> Contender:
    incoming = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return Contender(
        lambda: torch.autograd.grad(output, leaves, incoming, retain_graph=True, allow_unused=True),
        lambda found: np.concatenate([gradient.numpy().ravel() for gradient in found]),
    )


def our_call(workload: Workload, tensors: Sequence[Tensor]) -> Callable[[], Tensor]:
    variadic = native.operators()[workload.op].inputs[-1].arity == native.Arity.VARIADIC
    inputs = [tensors[0], list(tensors[1:])] if variadic else tensors
    function, values = getattr(OPS, workload.op), list(workload.attributes.values())
    return lambda: function(*inputs, *values)


def torchvision_calls(
    workload: Workload, arrays: Sequence[Array], tensors: Sequence[Tensor]
) -> list[tuple[Any, Callable[[], Tensor]]]:
    """The rows that each call gives, and the call. Empty if torchvision lacks the operator."""
    if "torchvision" not in contenders.installed_peers():
        return []

    def bound(op: str, attributes: Any, *inputs: Tensor) -> Any:
        function = contenders.torchvision_function(op, attributes)
        return function and (lambda: function(*inputs))

    if workload.op != "MultiScaleRoIAlign":
        call = bound(workload.op, workload.attributes, *tensors)
        return [(slice(None), call)] if call else []
    calls = []
    for rows, attributes, _ in contenders.split_by_level(workload.attributes, arrays):
        level = workload.scales.index(attributes["spatial_scale"])
        calls.append((rows, bound("RoIAlign", attributes, tensors[1 + level], tensors[0][rows])))
    return calls


def torchvision_contender(
    workload: Workload, arrays: Sequence[Array], tensors: Sequence[Tensor]
) -> Contender | None:
    calls = torchvision_calls(workload, arrays, tensors)
    if not calls:
        return None
    order = np.argsort(np.concatenate([np.arange(workload.boxes)[rows] for rows, _ in calls]))
    return Contender(
        lambda: [call() for _, call in calls],
        lambda outputs: torch.cat(outputs).numpy(force=True)[order],
    )


def layouts(workload: Workload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    arrays = workload.inputs()
    # Values that float16 holds, so that all give the same.
    tensors = [t.half().float() if t.ndim == 4 else t for t in map(torch.from_numpy, arrays)]

    def contender(change: Callable[[Tensor], Tensor]) -> Contender:
        call = our_call(workload, [change(t) if t.ndim == 4 else t for t in tensors])
        return forward_contender(call)

    every = dict(zip((OURS, *VARIANTS), map(contender, LAYOUTS), strict=True))
    return result_of(workload, threads, check_and_time(workload, every, seconds))


def _backward_contender(
    outputs: list[Tensor], incoming: list[Tensor], maps: list[Tensor]
) -> Contender:
    def run() -> Any:
        return torch.autograd.grad(
            outputs, maps, incoming, retain_graph=True, materialize_grads=True
        )

    # torchvision's PSRoIPool gradient is wrong along the last rows and columns.
    return Contender(
        run, lambda found: np.concatenate([g.numpy()[..., :-8, :-8].ravel() for g in found])
    )


def backward(workload: Workload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    arrays = workload.inputs()
    tensors = [torch.from_numpy(array).requires_grad_(array.ndim == 4) for array in arrays]
    maps = [tensor for tensor in tensors if tensor.requires_grad]
    output = our_call(workload, tensors)()
    incoming = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    every = {OURS: _backward_contender([output], [incoming], maps)}
    if calls := torchvision_calls(workload, arrays, tensors):
        every["torchvision"] = _backward_contender(
            [call() for _, call in calls], [incoming[rows] for rows, _ in calls], maps
        )
    return result_of(workload, threads, check_and_time(workload, every, seconds))
