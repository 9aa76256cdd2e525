"""The parts of the C API that no host's tests reach."""

import re

import numpy as np
import pytest

from roideploy._core import abi, native
from support import cases, nms, reference
from support.paths import ROOT

HEADER = ROOT / "kernels/include/roideploy/roideploy.h"


def view(array):
    return native.tensor(6 if array.dtype == np.int32 else 1, array.shape, array.ctypes.data)


def test_the_library_has_its_headers_version():
    version = re.search(r"#define ROIDEPLOY_API_VERSION (\d+)", HEADER.read_text())[1]
    assert native.library().roideploy_api_version() == int(version)


def test_variants_keep_their_numbers():
    size = {"output_height": 2, "output_width": 2}
    operator = native.Operator("RoIAlign", size)
    assert operator.variants() == {1: "taps", 2: "direct", 3: "lines", 4: "vectors"}
    assert native.Operator("RoIPool", size).variants() == {}
    name = native.library().roideploy_variant_name
    assert [name(operator._handle, number) for number in (0, -1, 2**31 - 1)] == [None] * 3
    assert name(None, 1) is None


@pytest.mark.parametrize("variant", [1, 4, -1, 2**31 - 1])
def test_the_cpu_takes_any_variant(variant):
    op, attributes, arrays = case = cases.make("RoIAlign")
    expected = reference.expect(case, gradients=False)[0]
    output = np.full(expected.shape, np.nan, np.float32)
    native.Operator(op, attributes).forward(
        [*map(view, arrays)], view(output), abi.Context(), variant
    )
    np.testing.assert_allclose(output, expected, atol=1e-4)


def test_the_preferred_workspace_holds_the_least_and_never_falls():
    def both(images, count):
        shapes = [(1, (images, count, 4)), (1, (images, count)), (6, (images, count))]
        inputs = [native.tensor(*given) for given in shapes]
        return operator.workspace(inputs), operator.workspace(inputs, preferred=True)

    operator = native.Operator("PaddedNMS", {"max_output": 100, "iou_threshold": 0.5})
    counts = sorted({2**power + step for power in range(18) for step in (-1, 0, 1)})
    sizes = np.array([[both(images, count) for count in counts] for images in (0, 1, 2, 9, 300)])
    assert (sizes[..., 1] >= sizes[..., 0]).all()
    assert (np.diff(sizes, axis=0) >= 0).all()
    assert (np.diff(sizes, axis=1) >= 0).all()
    with pytest.raises(ValueError, match="PaddedNMS: "):
        operator.workspace([native.tensor(1, (1, 2, 4))], preferred=True)


def test_an_operator_without_a_backward_pass_gives_no_zeros():
    op, attributes, arrays = nms.make()
    incoming, gradient = np.zeros((2, 40), np.int32), np.zeros_like(arrays[1])

    def backward(*gradients):
        operator = native.Operator(op, attributes)
        operator.backward([*map(view, arrays)], view(incoming), gradients, abi.Context())

    backward(abi.Tensor(), abi.Tensor(), abi.Tensor())  # which asks for nothing
    with pytest.raises(ValueError, match="PaddedNMS: has no backward pass"):
        backward(abi.Tensor(), view(gradient), abi.Tensor())
