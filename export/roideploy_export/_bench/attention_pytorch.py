"""Times deformable attention in PyTorch, beside its usual forms with `grid_sample`."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from roideploy.ops import multi_scale_deformable_attention
from roideploy_export._bench import pytorch
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import LAYER_TOLERANCE, OURS, Result, check_and_time, result_of
from roideploy_export._bench.workloads import Array, AttentionWorkload
from roideploy_export._check.timing import Clock


def _usual_form(
    sizes: list[list[int]], stacked: bool, value: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    grids = (locations * 2 - 1).transpose(1, 2).flatten(0, 1)
    shares = weights.transpose(1, 2).flatten(0, 1)[:, None]
    levels = value.split([height * width for height, width in sizes], 1)
    maps = (
        v.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, s)
        for v, s in zip(levels, sizes, strict=True)
    )
    samples = (
        torch.nn.functional.grid_sample(own, grids[:, :, n], align_corners=False)
        for n, own in enumerate(maps)
    )
    if stacked:
        sums = (torch.cat([*samples], 3) * shares.flatten(3)).sum(3)
    else:
        parts = ((own * shares[:, :, :, n]).sum(3) for n, own in enumerate(samples))
        sums = functools.reduce(torch.add, parts)
    return sums.view(len(value), -1, sums.shape[2]).mT.contiguous()


def _functions(sizes: Array, device: str = "cpu") -> dict[str, Callable[..., Tensor]]:
    """Each takes the value, the locations and the weights."""
    own = torch.from_numpy(sizes).to(device)
    return {
        OURS: lambda value, *rest: multi_scale_deformable_attention(value, own, *rest),
        "pytorch/stacked": functools.partial(_usual_form, sizes.tolist(), True),
        "pytorch/by level": functools.partial(_usual_form, sizes.tolist(), False),
    }


def _contenders(arrays: Sequence[Array], device: str) -> dict[str, Contender]:
    tensors = [torch.from_numpy(arrays[n]).to(device) for n in (0, 2, 3)]
    return {
        name: pytorch.forward_contender(functools.partial(function, *tensors))
        for name, function in _functions(arrays[1], device).items()
    }


def peers(arrays: Sequence[Array], threads: int) -> dict[str, Contender]:
    torch.set_num_threads(threads)
    return {name: peer for name, peer in _contenders(arrays, "cpu").items() if name != OURS}


def backward(workload: AttentionWorkload, threads: int, seconds: float) -> Result:
    torch.set_num_threads(threads)
    arrays = workload.inputs()
    leaves = [torch.from_numpy(arrays[n]).requires_grad_() for n in (0, 2, 3)]
    every = {
        name: pytorch.gradients_contender(function(*leaves), leaves)
        for name, function in _functions(arrays[1]).items()
    }
    return result_of(workload, threads, check_and_time(workload, every, seconds, LAYER_TOLERANCE))


def layouts(workload: AttentionWorkload, threads: int, seconds: float) -> Result:
    """Its channels are always last, so only the type varies."""
    torch.set_num_threads(threads)
    value, sizes, locations, weights = map(torch.from_numpy, workload.inputs())
    every = {
        name: pytorch.forward_contender(
            functools.partial(
                multi_scale_deformable_attention,
                value.to(dtype),
                sizes,
                locations,
                weights.to(dtype),
            )
        )
        for name, dtype in ((OURS, torch.float32), ("float16", torch.float16))
    }
    return result_of(workload, threads, check_and_time(workload, every, seconds, LAYER_TOLERANCE))


def on_cuda(workload: AttentionWorkload, seconds: float, clock: Clock) -> Result:
    every = _contenders(workload.inputs(), "cuda")
    times = check_and_time(workload, every, seconds, LAYER_TOLERANCE, clock)
    return result_of(workload, 1, times, " in PyTorch")
