"""Seeded sweeps against torchvision and the formulas."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from roideploy._core import native
from support import cases, live_rows, reference, specs
from support.hosts import BFLOAT16, OnnxRuntime

SEEDS = range(12)
HALVES = {"float16": (np.dtype(np.float16), 2**-10), "bfloat16": (BFLOAT16, 2**-7)}


@functools.cache
def expected(spec, seed, dtype=np.float32):
    """A case, with the results that its values give in float32."""
    case = spec.sweep(seed).astype(dtype)
    return case, *spec.expect(case.astype(np.float32))


def assert_gradients(found, wanted, **tolerance):
    assert found.keys() == wanted.keys()
    for index, gradient in wanted.items():
        assert_allclose(found[index].astype(gradient.dtype), gradient, **tolerance)


def test_each_operator_has_a_spec():
    assert {op: found.has_backward for op, found in native.operators().items()} == {
        op: spec.gradient_tolerance is not None for op, spec in specs.SPECS.items()
    }


@specs.every_spec
def test_outputs(host, spec):
    for seed in SEEDS:
        case, output, *_ = expected(spec, seed)
        found = host.forward(*case)
        if native.operators()[case.op].may_be_cut and isinstance(host, OnnxRuntime):
            found = live_rows.padded(found, len(output))
        assert_allclose(found, output, **spec.tolerance, strict=True, err_msg=f"seed {seed}")


@specs.with_gradients
def test_gradients(training_host, spec):
    for seed in SEEDS:
        case, _, incoming, gradients = expected(spec, seed)
        assert_gradients(
            training_host.backward(*case, incoming),
            gradients,
            **spec.gradient_tolerance,
            err_msg=f"seed {seed}",
        )


@pytest.mark.parametrize("half", HALVES)
@specs.with_half_types
def test_half_outputs_are_rounded_once(host, spec, half):
    dtype, step = HALVES[half]
    for seed in (0, 1, 2):
        case, output, *_ = expected(spec, seed, dtype)
        found = host.forward(*case)
        assert found.dtype == dtype
        assert_allclose(found.astype(np.float32), output, atol=2e-5, rtol=step / 2)


@pytest.mark.parametrize("half", HALVES)
@specs.with_half_gradients
def test_half_gradients_are_rounded_once(training_host, spec, half):
    dtype, step = HALVES[half]
    for seed in (0, 1, 2):
        case, _, incoming, gradients = expected(spec, seed, dtype)
        assert_gradients(
            training_host.backward(*case, incoming.astype(dtype)),
            gradients,
            atol=5e-4,
            rtol=step / 2,
        )


@pytest.mark.parametrize("op", ["RoIAlign", "MultiScaleRoIAlign", "PSRoIAlign", "PSRoIPool"])
def test_float64(training_host, op):
    case = cases.make(op, 1, channels=19, spatial_scale=0.3).astype(np.float64)
    output, incoming, gradients = reference.expect(case)
    assert_allclose(training_host.forward(*case), output, atol=1e-12, strict=True)
    assert_gradients(training_host.backward(*case, incoming), gradients, atol=1e-12)


@pytest.mark.parametrize("op", ["RoIAlign", "MultiScaleRoIAlign", "CropAndResize"])
def test_channels_that_fill_vectors_beside_padding_and_infinity(host, op):
    for seed, channels, output in ((0, 8, (7, 7)), (1, 40, (14, 14)), (3, 72, (2, 9))):
        case = cases.make(op, seed, channels=channels, output=output, boxes=5)
        wanted = reference.expect(case)[0]
        case.indices[2], wanted[2] = -1, 0
        assert_allclose(host.forward(*case), wanted, atol=1e-4, rtol=0)
    for array in case.inputs:
        if array.ndim == 4:
            array[:, 0] = np.inf
    assert not np.isnan(host.forward(*case)).any()


# Each takes another path through the executors.
SHAPES = {
    "a sliding ring": {"size": (150, 210), "boxes": 40, "channels": 18, "sampling_ratio": 0},
    "sparse boxes": {"size": (300, 1100), "boxes": 2, "channels": 5, "sampling_ratio": 1},
    "wide strips": {"size": (5, 2100), "boxes": 30, "channels": 16},
    "too tall for the ring": {
        "size": (60, 3000),
        "boxes": 3,
        "channels": 2,
        "output": (1, 9),
        "sampling_ratio": 0,
    },
    "bands of bins": {"size": (30, 40), "boxes": 3, "channels": 2, "output": (45, 37)},
    "too many taps": {
        "size": (90, 12),
        "boxes": 2,
        "channels": 1,
        "output": (1, 700),
        "sampling_ratio": 0,
    },
    "many sweeps": {"size": (20, 25), "boxes": 700, "channels": 1, "output": (2, 3)},
    "many channels": {"size": (6, 7), "boxes": 4, "channels": 328, "output": (2, 2)},
    "many samples": {
        "size": (40, 40),
        "boxes": 2,
        "channels": 3,
        "output": (2, 1),
        "sampling_ratio": 90,
    },
}


@functools.cache
def expected_for_shape(op, shape):
    options = {"images": 1, "output": (7, 7)} | SHAPES[shape]
    if op.startswith("PS"):  # which need an input channel for each bin
        options["output"] = tuple(min(side, 2) for side in options["output"])
    case = cases.make(op, 4, **options)
    return case, *reference.expect(case)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("op", ["RoIAlign", "RoIPool", "PSRoIAlign"])
def test_unusual_shapes(host, op, shape):
    case, output, incoming, gradients = expected_for_shape(op, shape)
    assert_allclose(host.forward(*case), output, atol=1e-4, rtol=0)
    if hasattr(host, "backward"):
        assert_gradients(host.backward(*case, incoming), gradients, atol=5e-4, rtol=1e-4)
