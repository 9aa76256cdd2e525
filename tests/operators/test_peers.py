"""Property tests against torchvision's and ONNX Runtime's own kernels, on awkward coordinates."""

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from roideploy import ops
from support import cases, graphs, reference
from support.hosts import OnnxRuntime, PyTorch

F = np.float32
coordinate = st.one_of(st.integers(-12, 50).map(lambda n: n / 2), st.floats(-8, 30, width=32))
boxes = st.lists(st.tuples(coordinate, coordinate, coordinate, coordinate), min_size=1, max_size=6)
sides = st.tuples(st.integers(1, 7), st.integers(1, 7))
maps = st.tuples(st.integers(1, 24), st.integers(1, 24))
seeds = st.integers(0, 1000)


def case_with(op, seed, corners, size, output, **attributes):
    case = cases.make(
        op, seed, channels=1 + seed % 20, size=size, boxes=len(corners), output=output, **attributes
    )
    case.coordinates[:] = corners
    return case


def stock(op, attributes, inputs, domain=""):
    model = graphs.one_node(op, attributes, inputs, domain).SerializeToString()
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(
        None, graphs.feeds(inputs)
    )[0]


@pytest.mark.parametrize("op", ["RoIAlign", "RoIPool", "PSRoIAlign", "PSRoIPool"])
@given(seed=seeds, corners=boxes, size=maps, output=sides)
def test_torchvision(op, seed, corners, size, output):
    case = case_with(op, seed, corners, size, output, mode="avg")
    expected, incoming, gradients = reference.expect(case)
    assert_allclose(OnnxRuntime().forward(*case), expected, atol=1e-4, rtol=0)
    assert_allclose(PyTorch().backward(*case, incoming)[0], gradients[0], atol=5e-4, rtol=1e-5)


@given(seed=seeds, corners=boxes, size=maps, output=sides)
def test_max_roi_pool(seed, corners, size, output):
    case = case_with("RoIPool", seed, corners, size, output)
    attributes = {"pooled_shape": output, "spatial_scale": case.attributes["spatial_scale"]}
    assert_array_equal(OnnxRuntime().forward(*case), stock("MaxRoiPool", attributes, case.inputs))


@given(seed=seeds, corners=boxes, size=maps, output=sides)
def test_microsoft_crop_and_resize(seed, corners, size, output):
    case = case_with("CropAndResize", seed, F(corners) / 16, size, output)
    attributes = {name: case.attributes[name] for name in ("mode", "extrapolation_value")}
    expected = stock("CropAndResize", attributes, [*case.inputs, np.int32(output)], "com.microsoft")
    assert_allclose(OnnxRuntime().forward(*case), expected, atol=1e-4, rtol=0)


def torchvision_level(side):
    boxes = torch.stack([side * 0, side * 0, side, side * 0 + 1], 1)
    return torchvision.ops.poolers.LevelMapper(2, 5)([boxes])


def test_level_areas_are_where_torchvisions_level_flips():
    areas = torch.tensor(ops.level_areas([1 / 4, 1 / 8, 1 / 16, 1 / 32]))
    assert torchvision_level(areas).tolist() == [1, 2, 3]
    assert torchvision_level(areas.nextafter(torch.tensor(0.0))).tolist() == [0, 1, 2]
