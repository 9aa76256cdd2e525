"""What MultiScaleDeformableAttention has beyond its spec: hostile inputs, and other paths."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from support import attention, specs
from support.hosts import OnnxRuntime, Portable, PyTorch, call_torch

SPEC = specs.SPECS[attention.OP]
NOWHERE = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -1000]


def assert_agrees(host, case, output, incoming, gradients):
    assert_allclose(host.forward(*case), output, **SPEC.tolerance, strict=True)
    if hasattr(host, "backward"):
        found = host.backward(*case, incoming)
        for index, gradient in gradients.items():
            assert_allclose(found[index], gradient, **SPEC.gradient_tolerance)


@pytest.mark.parametrize("channels", [3, 32])
def test_nan_infinite_and_huge_locations_are_off_their_level(host, channels):
    case = attention.make(channels=channels)
    spoilt = case.inputs[2].reshape(-1)[::5]
    spoilt[:] = 500
    expected = attention.expect(case)
    spoilt[:] = np.resize(NOWHERE, len(spoilt))
    assert_agrees(host, case, *expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_cell_that_no_point_reaches_spoils_nothing(host, bad):
    case = attention.make(channels=16, sizes=[(2, 2), (4, 6)])
    value, _, locations, _ = case.inputs
    locations[..., 0, :, 0] = np.resize([-0.2, 0.1, -3], locations[..., 0, :, 0].shape)
    expected = attention.expect(case)
    value[:, [1, 3]] = bad  # the first level's right column
    assert_agrees(host, case, *expected)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((3, 6), "have 72 cells, but value has 69"),
        ((2**23, 2**23), "cells, but value has 69"),
        ((2**31 - 1, 2**31 - 1), "level 1 of spatial_shapes is 2147483647 by 2147483647"),
        ((-3, -5), "level 1 of spatial_shapes is -3 by -5, but each side must be from 1 to"),
        ((0, 5), "level 1 of spatial_shapes is 0 by 5"),
    ],
)
def test_a_level_that_does_not_fit_is_refused_or_gives_zeros(host, second, message):
    case = attention.make()
    without = case.astype(np.float32)
    without.inputs[3][:, :, :, 1] = 0
    case.inputs[1][1] = second
    if isinstance(host, Portable):
        with pytest.raises(Exception, match="Loop"):
            host.forward(*case)
    elif host.cuda:
        assert_allclose(host.forward(*case), attention.expect(without)[0], **SPEC.tolerance)
    else:
        with pytest.raises(Exception, match=f"{attention.OP}: .*{message}"):
            host.forward(*case)


def test_float64(training_host):
    case = attention.make(channels=19).astype(np.float64)
    case.inputs[2] += 1e-9
    output, incoming, gradients = attention.expect(case)
    assert_allclose(training_host.forward(*case), output, atol=1e-12, rtol=0, strict=True)
    for index, found in training_host.backward(*case, incoming).items():
        assert_allclose(found, gradients[index], atol=1e-12, rtol=0)


@pytest.mark.parametrize("index", range(4))
def test_any_strides(index):
    case = attention.make(channels=16)
    tensors = [torch.tensor(array) for array in case.inputs]
    tensors[index] = tensors[index].repeat_interleave(2, -1)[..., ::2]
    assert_allclose(call_torch(case.op, {}, tensors), attention.expect(case)[0], **SPEC.tolerance)


@pytest.mark.parametrize("empty", ["points", "heads", "channels", "images"])
def test_an_empty_axis(empty):
    with np.errstate(all="ignore"):
        case = attention.make(**{empty: 0})
    images, _, heads, channels = case.inputs[0].shape
    expected = np.zeros((images, 7, heads * channels), np.float32)
    assert_array_equal(PyTorch().forward(*case), expected, strict=True)
    assert not any(g.any() for g in PyTorch().backward(*case, expected + 1).values())


@pytest.mark.parametrize("runtime", [OnnxRuntime, PyTorch])
@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda a: a[0], r"value has shape \[69,3,8\], but must be \[B,S,heads,D\]"),
        (0, lambda a: a[:1], r"sampling_locations has shape .* beside a value of shape \[1,69"),
        (0, lambda a: a[:, :, :2], r"sampling_locations has shape \[2,7,3,2,3,2\]"),
        (1, lambda a: a[:, :1], r"spatial_shapes has shape \[2,1\], but must be \[L,2\]"),
        (1, lambda a: a[:1], r"and spatial_shapes of shape \[1,2\]"),
        (2, lambda a: a[..., :1], r"sampling_locations has shape \[2,7,3,2,3,1\]"),
        (2, lambda a: a[None], "sampling_locations has rank 7"),
        (3, lambda a: a[..., :2], r"attention_weights has shape \[2,7,3,2,2\]"),
        (3, lambda a: a[:, :6], r"attention_weights has shape \[2,6,3,2,3\]"),
    ],
)
def test_a_wrong_shape_is_named(runtime, index, change, message):
    case = attention.make()
    case.inputs[index] = np.ascontiguousarray(change(case.inputs[index]))
    with pytest.raises(Exception, match=f"{attention.OP}: .*{message}"):
        runtime().forward(*case)
