"""Calls that were written for mmcv give the same with ours."""

import inspect

import mmcv.ops
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from roideploy import nn, ops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ROIS = torch.tensor([[0, 4, 6, 40, 30], [1, 10, 2, 30, 44], [1, 0, 0, 47, 47.0]])
TURNED = torch.cat([ROIS, torch.tensor([[0.3], [-1], [2]])], 1)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("RoIAlign", (3,), {}),
        ("RoIAlign", (3, 0.25), {"aligned": False}),
        ("RoIAlign", ((3, 2), 0.25, 2, "max"), {}),
        ("RoIAlign", (3, 0.25, 2, "avg", False), {}),
        ("RoIAlign", (3, 0.25, 0, "max", True, True), {}),
        ("RoIAlign", (3, 0.25, 2.0), {"pool_mode": "avg"}),
        ("RoIAlign", (3, 0.25, 2), {"aligned": False, "use_torchvision": False}),
        ("RoIAlign", (), {"out_size": np.array([3, 2]), "spatial_scale": 0.25, "sample_num": 2}),
        ("RoIAlignRotated", (3, 1), {}),
        ("RoIAlignRotated", ((3, 2), 0.25, 2.0, False, True), {}),
        ("RoIAlignRotated", (), {"out_size": 3, "spatial_scale": 0.25, "sample_num": 2}),
    ],
)
def test_modules(name, arguments, keywords):
    ours, theirs = (getattr(package, name)(*arguments, **keywords) for package in (nn, mmcv.ops))
    features = torch.randn(2, 5, 12, 12, requires_grad=True)
    rois = ROIS if name == "RoIAlign" else TURNED
    found, expected = (module(input=features, rois=rois) for module in (ours, theirs))
    assert_close(found, expected, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(output.sum(), features) for output in (found, expected))
    assert_close(*gradients, atol=1e-4, rtol=0)
    for attribute in inspect.signature(type(theirs)).parameters:
        if not (attribute == "pool_mode" and theirs.use_torchvision):  # which then ignores it
            assert getattr(ours, attribute) == getattr(theirs, attribute), attribute


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("roi_align", (ROIS, 3, 0.25, 0, "avg")),
        ("roi_align", (ROIS, (3, 2), 0.25, 2, "max", True)),
        ("roi_align", (ROIS, np.array([3, 2]), 0.25, 2, "avg", False)),
        ("roi_align_rotated", (TURNED, 3, 0.25)),
        ("roi_align_rotated", (TURNED, np.array([3, 2]), 0.25, 2, False, True)),
    ],
)
def test_functions(name, arguments):
    features = torch.randn(2, 5, 12, 12)
    results = (getattr(package, name)(features, *arguments) for package in (ops, mmcv.ops))
    assert_close(*results, atol=1e-4, rtol=0)


def test_the_rotated_signatures():
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(nn.RoIAlignRotated) == parameters(mmcv.ops.RoIAlignRotated)
    original = mmcv.ops.roi_align_rotated.__self__.forward
    assert parameters(ops.roi_align_rotated)[4:] == parameters(original)[5:]
