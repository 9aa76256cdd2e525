"""RoIAlign's maximum hides neither NaN nor infinity, as `torch.max` does not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import cases, reference


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_a_nan_sample_is_the_maximum_and_takes_the_gradient(host, sampling_ratio):
    case = cases.make(
        "RoIAlign", channels=18, boxes=5, wild=False, mode="max", sampling_ratio=sampling_ratio
    )
    inner = case.features[:, :, 1:]  # the reference makes its zeros from the first cell
    inner[np.random.default_rng(0).random(inner.shape) < 0.03] = np.nan
    output, incoming, gradients = reference.expect(case)
    assert 0.1 < np.isnan(output).mean() < 0.9
    assert_allclose(host.forward(*case), output, atol=1e-4)
    if hasattr(host, "backward"):
        assert_allclose(host.backward(*case, incoming)[0], gradients[0], atol=5e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_map_of_one_value_gives_that_value(host, value):
    attributes = {"output_height": 2, "output_width": 2, "mode": "max"}
    inputs = [np.full((1, 2, 8, 8), value, np.float32), np.float32([[0, 1, 1, 6, 6]])]
    assert_array_equal(host.forward("RoIAlign", attributes, inputs), np.full((1, 2, 2, 2), value))
