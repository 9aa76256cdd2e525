"""Times a whole deformable convolution in PyTorch. The floor is a plain convolution."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from roideploy import ops
from roideploy._core.extras import is_installed, require
from roideploy_export._bench import pytorch
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import FLOOR, OURS, VARIANTS, Result, check, result_of
from roideploy_export._bench.workloads import ConvolutionWorkload
from roideploy_export._check.timing import Clock, median_times

Tensors = dict[str, Tensor]


def _plain(input: Tensor, weight: Tensor, bias: Tensor, padding: int, **_: Tensor) -> Tensor:
    return torch.conv2d(input, weight, bias, padding=padding)


def _functions() -> dict[str, Callable[..., Tensor]]:
    functions: dict[str, Callable[..., Tensor]] = {OURS: ops.deform_conv2d, FLOOR: _plain}
    if is_installed("torchvision"):
        functions["torchvision"] = require("torchvision.ops").deform_conv2d
    return functions


def _tensors(workload: ConvolutionWorkload, change: Callable[[Tensor], Tensor]) -> Tensors:
    return {name: change(torch.from_numpy(array)) for name, array in workload.inputs().items()}


def _forward(function: Callable[..., Tensor], tensors: Tensors) -> Contender:
    return pytorch.forward_contender(functools.partial(function, **tensors, padding=1))


def _backward(function: Callable[..., Tensor], tensors: Tensors) -> Contender:
    return pytorch.gradients_contender(function(**tensors, padding=1), list(tensors.values()))


def _timed(
    workload: ConvolutionWorkload, every: dict[str, Contender], seconds: float, **clock: Any
) -> dict[str, float]:
    check(workload, {name: run for name, run in every.items() if name != FLOOR}, tolerance=5e-3)
    return median_times(
        {name: contender.run for name, contender in every.items()}, seconds, **clock
    )


def backward(workload: ConvolutionWorkload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    tensors = _tensors(workload, Tensor.requires_grad_)
    every = {name: _backward(function, tensors) for name, function in _functions().items()}
    return result_of(workload, threads, _timed(workload, every, seconds))


def layouts(workload: ConvolutionWorkload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    tensors = _tensors(workload, lambda tensor: tensor.half().float())  # so that all give the same
    every = {
        name: _forward(ops.deform_conv2d, {n: change(t) for n, t in tensors.items()})
        for name, change in zip((OURS, *VARIANTS), pytorch.LAYOUTS, strict=True)
    }
    return result_of(workload, threads, _timed(workload, every, seconds))


def on_cuda(workload: ConvolutionWorkload, seconds: float, clock: Clock) -> Result:
    tensors = _tensors(workload, Tensor.cuda)
    every = {name: _forward(function, tensors) for name, function in _functions().items()}
    return result_of(workload, 1, _timed(workload, every, seconds, clock=clock), " in PyTorch")
