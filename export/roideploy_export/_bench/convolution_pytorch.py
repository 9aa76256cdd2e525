"""Times a whole deformable convolution in PyTorch. The floor is a plain convolution."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from roideploy import ops
from roideploy._core.extras import is_installed, require
from roideploy_export._bench import pytorch
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import (
    FLOOR,
    LAYER_TOLERANCE,
    OURS,
    VARIANTS,
    Result,
    check_and_time,
    result_of,
)
from roideploy_export._bench.workloads import ConvolutionWorkload
from roideploy_export._check.timing import Clock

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


def backward(workload: ConvolutionWorkload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    tensors = _tensors(workload, Tensor.requires_grad_)
    every = {name: _backward(function, tensors) for name, function in _functions().items()}
    return result_of(workload, threads, check_and_time(workload, every, seconds, LAYER_TOLERANCE))


def layouts(workload: ConvolutionWorkload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    tensors = _tensors(workload, lambda tensor: tensor.half().float())  # so that all give the same
    every = {
        name: _forward(ops.deform_conv2d, {n: change(t) for n, t in tensors.items()})
        for name, change in zip((OURS, *VARIANTS), pytorch.LAYOUTS, strict=True)
    }
    return result_of(workload, threads, check_and_time(workload, every, seconds, LAYER_TOLERANCE))


def on_cuda(workload: ConvolutionWorkload, seconds: float, clock: Clock) -> Result:
    tensors = _tensors(workload, Tensor.cuda)
    every = {name: _forward(function, tensors) for name, function in _functions().items()}
    times = check_and_time(workload, every, seconds, LAYER_TOLERANCE, clock)
    return result_of(workload, 1, times, " in PyTorch")
