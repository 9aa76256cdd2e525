"""Seeded inputs for MultiScaleDeformableAttention, and what PyTorch's grid_sample makes of them."""

import copy
import functools
import pickle
import re

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import roideploy
from support.cases import Case

OP = "MultiScaleDeformableAttention"


def make(seed=0, *, images=2, queries=7, heads=3, channels=8, sizes=((6, 9), (3, 5)), points=3):
    """Some of the locations are off their levels."""
    random = np.random.default_rng(seed)
    cells, rows = sum(h * w for h, w in sizes), (images, queries, heads, len(sizes), points)
    value = random.standard_normal((images, cells, heads, channels), dtype=np.float32)
    locations = random.uniform(-0.2, 1.2, (*rows, 2)).astype(np.float32)
    weights = random.uniform(-0.2, 1, rows).astype(np.float32) / np.float32(points)
    return Case(OP, {}, [value, np.int32(sizes), locations, weights])


def sweep_case(seed):
    """Seeds from 0 on cover no queries, sides of 1, and channels that fill vectors or do not."""
    random = np.random.default_rng([seed, 1])
    sizes = random.integers(1, 12, (1 + seed % 5, 2))
    if seed < 4:
        sizes[0] = ((1, 1), (1, 7), (5, 1), (2, 2))[seed]
    return make(
        seed,
        images=1 + seed % 3,
        queries={7: 0, 8: 300}.get(seed, int(random.integers(1, 9))),
        heads=(8, 1, 3, 2)[seed % 4],
        channels=(32, 1, 16, 3, 17, 64, 8, 6, 4, 100, 40, 33)[seed % 12],
        sizes=sizes.tolist(),
        points=1 + seed % 6,
    )


def tensors_of(case):
    return [torch.tensor(array).requires_grad_(array.ndim > 2) for array in case.inputs]


def randomised(layer):
    """Its offsets and weights start as zeros, under which a fault would not show."""
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, 0, 0.2)
    return layer.eval()


def operators_in(function):
    """What it returns, and the names of the sampling operators that it ran."""
    names = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _types, arguments=(), keywords=None):
            names.update(re.findall(f"grid_sampler|{OP}", operator.name()))
            return operator(*arguments, **keywords or {})

    with Recorder():
        return function(), names


def assert_trains_alike(model, call):
    """`call` gives a model's results as one tensor."""
    replaced = roideploy.nn.replace_deformable_attention(copy.deepcopy(model))
    assert replaced.state_dict().keys() == model.state_dict().keys()
    results = []
    for given, operator in ((pickle.loads(pickle.dumps(replaced)), OP), (model, "grid_sampler")):
        output, ran = operators_in(functools.partial(call, given))
        assert ran == {operator}
        output.sin().sum().backward()
        results.append([output, *(parameter.grad for parameter in given.parameters())])
    for found, wanted in zip(*results, strict=True):
        size = 1 if wanted is None else 1 + float(wanted.detach().abs().max())
        torch.testing.assert_close(found, wanted, atol=2e-5 * size, rtol=1e-4)


def by_grid_sample(value, sizes, locations, weights):
    images, _, heads, _ = value.shape
    total = 0
    for level, cells in enumerate(value.split([h * w for h, w in sizes], 1)):
        maps = cells.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, sizes[level])
        grid = locations[:, :, :, level].transpose(1, 2).flatten(0, 1) * 2 - 1
        samples = torch.nn.functional.grid_sample(maps, grid, align_corners=False)
        samples = samples.unflatten(0, (images, heads))
        total = total + torch.einsum("bhdqp,bqhp->bqhd", samples, weights[:, :, :, level])
    return total.flatten(2)


def expect(case, function=by_grid_sample):
    """The output, a gradient for it, and the inputs' gradients. They are computed in float64."""
    dtype, sizes = case.inputs[0].dtype, case.inputs[1].tolist()
    leaves = {
        n: torch.tensor(case.inputs[n], dtype=torch.float64).requires_grad_() for n in (0, 2, 3)
    }
    output = function(leaves[0], sizes, leaves[2], leaves[3])
    incoming = np.random.default_rng(0).integers(-8, 9, output.shape) / 8  # which halves hold
    output.backward(torch.tensor(incoming))
    gradients = {n: leaf.grad.numpy().astype(dtype) for n, leaf in leaves.items()}
    return output.detach().numpy().astype(dtype), incoming.astype(dtype), gradients
