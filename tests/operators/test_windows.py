"""Position-sensitive bins on the CPU, where a load also takes cells that lie outside the bin."""

import functools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from roideploy._core import native
from support import cases, reference
from support.hosts import BFLOAT16, PyTorch, call_torch

SHAPES = {
    **{f"{width} columns": {"output": (2, width)} for width in (1, 2, 3, 5, 7, 8, 9, 13)},
    "bins of many windows": {"output": (2, 7), "size": (9, 150), "sampling_ratio": 0},
    "samples far apart": {"output": (2, 5), "size": (40, 150), "sampling_ratio": 3},
    **{f"a map {width} wide": {"size": (6, width)} for width in (3, 4, 5)},
    "several waves": {"output": (2, 2), "boxes": 1100, "images": 3},
}


@pytest.fixture(params=[f"sanitized-{isa}" for isa in native.info().cpu_isas])
def cpu(request, open_host):
    return open_host(request.param)


@functools.cache
def expected(op, shape):
    case = cases.make(op, 5, **{"channels": 3, "boxes": 35} | SHAPES[shape])
    return case, reference.expect(case, gradients=False)[0]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("op", ["PSRoIPool", "PSRoIAlign"])
def test_shapes(cpu, op, shape):
    case, output = expected(op, shape)
    assert_allclose(cpu.forward(*case), output, atol=2e-5, rtol=0)


def test_deformable_pooling_without_offsets(cpu):
    case = cases.make("DeformPSRoIPool", 1, output=(5, 5), group_size=5, channels=3)
    del case.inputs[2:]
    assert_allclose(cpu.forward(*case), reference.expect(case, gradients=False)[0], atol=2e-5)


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16], ids=str)
def test_a_cell_reaches_only_the_bins_that_hold_it(cpu, dtype):
    case = cases.make("PSRoIPool", 2, output=(3, 7), size=(20, 45), boxes=30, channels=3)
    random = np.random.default_rng(0)
    for value in (np.nan, np.inf, -np.inf, 60000):
        case.features[random.random(case.features.shape) < 0.01] = value
    case = case.astype(dtype)
    output = reference.expect(case.astype(np.float32), gradients=False)[0]
    assert min(kind(output).sum() for kind in (np.isnan, np.isinf, np.isfinite)) > 20
    found = cpu.forward(*case).astype(np.float32)
    assert_allclose(found, output, atol=1e-5, rtol=1e-5 if dtype == np.float32 else 2**-8)


def test_a_cell_between_two_samples_is_not_read(cpu):
    features = np.ones((1, 2, 4, 12), np.float32)
    features[..., [0, 2, 3, 5, 6, 8, 9, 11]] = np.nan
    rois = np.array([[0, 0, 0, 12, 4]], np.float32)  # its samples are on the columns 1, 4, 7, 10
    attributes = {"output_height": 1, "output_width": 2, "sampling_ratio": 2}
    assert cpu.forward("PSRoIAlign", attributes, [features, rois]).ravel().tolist() == [1, 1]


def test_a_view_into_a_larger_map():
    op, attributes, (features, rois) = case = cases.make("PSRoIPool", output=(2, 7))
    images, channels, height, width = features.shape
    larger = torch.full((images, 2 * channels, 2 * height, width + 3), torch.nan)
    view = larger[:, ::2, ::2, 1:-2].copy_(torch.tensor(features))
    assert_array_equal(
        call_torch(op, attributes, [view, torch.tensor(rois)]), PyTorch().forward(*case)
    )
