"""Values recorded from other frameworks, and values that can be worked out by hand."""

import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.backend.test.case.node import collect_testcases
from onnx.helper import get_attribute_value

from support import cases, stored

F = np.float32


def size(side):
    return {"output_height": side, "output_width": side}


@pytest.mark.parametrize("name", cases.GOLDEN)
def test_golden_output(host, name):
    case, content = cases.golden(name)
    assert_allclose(host.forward(*case), content["output"], **stored.VALUES)


@pytest.mark.parametrize("name", [n for n in cases.GOLDEN if "grad_output" in cases.golden(n)[1]])
def test_golden_gradients(training_host, name):
    case, content = cases.golden(name)
    found = training_host.backward(*case, content["grad_output"])
    assert {f"grad_input_{n}" for n in found} == {k for k in content if k.startswith("grad_input")}
    for index, gradient in found.items():
        assert_allclose(gradient, content[f"grad_input_{index}"], **stored.GRADIENTS)


@functools.cache
def onnx_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases("RoiAlign")}


@pytest.mark.parametrize("name", ["test_roialign_aligned_false", "test_roialign_aligned_true"])
def test_onnx_conformance(host, name):
    case = onnx_cases()[name]
    attributes = {a.name: get_attribute_value(a) for a in case.model.graph.node[0].attribute}
    attributes["aligned"] = int(attributes.pop("coordinate_transformation_mode") == b"half_pixel")
    (features, boxes, indices), (expected,) = case.data_sets[0]
    rois = np.column_stack([indices, boxes]).astype(F)
    assert_allclose(
        host.forward("RoIAlign", attributes, [features, rois]), expected, **stored.VALUES
    )


@pytest.mark.parametrize(("aligned", "expected"), [(1, [5, 6, 9, 10]), (0, [7.5, 8.5, 11.5, 12.5])])
def test_ramp(host, aligned, expected):
    inputs = [np.arange(16, dtype=F).reshape(1, 1, 4, 4), F([[0, 1, 1, 3, 3]])]
    found = host.forward("RoIAlign", size(2) | {"sampling_ratio": 1, "aligned": aligned}, inputs)
    assert found.ravel().tolist() == expected


@pytest.mark.parametrize("side", [1, 7])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_half_precision_is_summed_in_float32(host, mode, side):
    inputs = [np.ones((1, 2, 110, 110), np.float16), F([[0, 3, 3, 103, 103]])]
    found = host.forward("RoIAlign", size(side) | {"mode": mode}, inputs)
    assert_array_equal(found, np.ones((1, 2, side, side), np.float16), strict=True)


@pytest.mark.parametrize("offsets", [[], [np.zeros((20, 2, 7, 7), F)]], ids=["none", "zeros"])
def test_dcnv2s_own_check(host, offsets):
    features = np.zeros((2, 16, 64, 64), F)
    features[0, :, 16:26, 16:26], features[1, :, 10:20, 20:30] = 1, 2
    rois = F([[0, 65, 65, 103, 103], [1, 81, 41, 119, 79]])
    attributes = size(7) | {"spatial_scale": 0.25, "trans_std": 0.1}
    found = host.forward("DeformPSRoIPool", attributes, [features, rois, *offsets])
    assert_allclose(found.mean((1, 2, 3)), [0.971507, 1.943014], **stored.VALUES)


def test_a_whole_crop_keeps_its_last_row(host):
    inputs = [np.ones((1, 1, 8, 8), F), F([[0, 0, 1, 1]]), np.zeros(1, np.int32)]
    assert_allclose(
        host.forward("CropAndResize", size(14), inputs), np.ones((1, 1, 14, 14)), atol=1e-6
    )


def test_roi_pool_passes_over_nan(host):
    features = np.tile(F([[np.nan, 1, 2, np.nan], [-3, np.nan, np.nan, -4]]), (1, 20, 1, 1))
    found = host.forward(
        "RoIPool", {"output_height": 1, "output_width": 2}, [features, F([[0, 0, 0, 3, 1]])]
    )
    assert_array_equal(found, np.tile(F([1, 2]), (1, 20, 1, 1)))


def test_roi_pool_gives_the_gradient_to_the_first_maximum(training_host):
    features = np.tile(F([[0, 1, 5], [5, 5, 2]]), (1, 20, 1, 1))
    inputs = [features, F([[0, 0, 0, 2, 1]])]
    found = training_host.backward("RoIPool", size(1), inputs, np.full((1, 20, 1, 1), 3, F))
    assert_array_equal(found[0], np.tile(F([[0, 0, 3], [0, 0, 0]]), (1, 20, 1, 1)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", cases.POOLINGS)
def test_infinite_features_stay_infinite(host, op, dtype):
    case = cases.make(
        op, 3, channels=17, wild=False, mode="bilinear" if op == "CropAndResize" else "avg"
    )
    for array in case.inputs[: 2 if "Deform" in op else None]:
        if array.ndim == 4:
            array[:] = np.inf
    found = host.forward(*case.astype(dtype))
    assert np.isposinf(found).any()
    assert np.isin(found, [0, np.inf]).all()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_one_special_cell_in_half_precision(host, value):
    """A lone box reads the map in place, and its one sample takes a quarter of that cell."""
    features = np.zeros((1, 1, 64, 64), np.float16)
    features[0, 0, 6, 6] = value
    inputs = [features, F([[0, 3, 3, 10, 10]])]
    found = host.forward("RoIAlign", size(1) | {"sampling_ratio": 1}, inputs)
    assert_array_equal(found.ravel(), [value])
