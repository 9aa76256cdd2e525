"""What DeformIm2Col has beyond its spec: hostile offsets, other paths, and bad shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from roideploy._core import native
from support import deform
from support.hosts import BFLOAT16, OnnxRuntime, PyTorch

FAR = [np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 65504, -1000]
# The SIMD executor in both layouts, and the scalar one.
KINDS = {
    "planes": {"channels": 5},
    "rows": {"channels": 8, "channels_last": True},
    "narrow": {"channels": 2},
}


def assert_agrees(host, case, output, incoming, gradients, tolerance=1e-4):
    assert_allclose(host.forward(*case), output, atol=tolerance, rtol=0, strict=True)
    if hasattr(host, "backward"):
        for index, found in host.backward(*case, incoming).items():
            assert_allclose(found, gradients[index], atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_huge_and_infinite_offsets_are_off_the_map(host, kind):
    case = deform.make(groups=1, images=1, **KINDS[kind])
    spoilt = case.inputs[1].reshape(-1)[::5]
    spoilt[:] = 500
    expected = deform.expect(case)
    spoilt[:] = np.resize(FAR, len(spoilt))
    assert_agrees(host, case, *expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_offset_makes_only_its_own_samples_nan(host, kind, dtype):
    case = deform.make(groups=1, images=1, **KINDS[kind]).astype(dtype)
    offsets = case.inputs[1]
    offsets[0, 2, 3, 4] = offsets[0, 5, 0, 0] = 512
    clean = host.forward(*case)
    incoming = np.ones_like(clean)
    wanted = host.backward(*case, incoming)[0] if hasattr(host, "backward") else None
    offsets[0, 2, 3, 4] = offsets[0, 5, 0, 0] = np.nan

    for tap, row, column in ((1, 3, 4), (2, 0, 0)):
        clean = clean.astype(np.float32)
        if case.attributes["channels_last"]:
            clean[0, row, column].reshape(6, -1)[tap] = np.nan
        else:
            clean[0, tap::6, row, column] = np.nan
    assert_array_equal(host.forward(*case).astype(np.float32), clean)
    if wanted is not None:
        features, _, mask = (g.astype(np.float32) for g in host.backward(*case, incoming).values())
        assert_allclose(features, wanted.astype(np.float32), rtol=2**-7, atol=1e-5)
        assert np.argwhere(np.isnan(mask)).tolist() == [[0, 1, 3, 4], [0, 2, 0, 0]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_neighbour_of_weight_zero_is_not_read(host, kind):
    case = deform.make(groups=1, kernel=(1, 1), pads=(0, 0, 0, 0), mask=False, **KINDS[kind])
    features, offsets = case.inputs
    features[:, :, 3, 3], offsets[:] = np.inf, 0
    axes = (0, 2, 3, 1) if case.attributes["channels_last"] else (0, 1, 2, 3)
    assert_array_equal(host.forward(*case), features.transpose(axes))


@pytest.mark.parametrize("channels_last", [False, True])
def test_float64(training_host, channels_last):
    case = deform.make(channels=20, images=1, channels_last=channels_last).astype(np.float64)
    case.inputs[1] += 1e-9
    assert_agrees(training_host, case, *deform.expect(case), tolerance=1e-12)


@pytest.mark.parametrize("name", ["torch", "sanitized-" + native.info().cpu_isa])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": (5, 4), "channels_last": True},
        {"images": 5, "size": (60, 61), "kernel": (1, 1)},
        {"images": 1, "size": (120, 130), "kernel": (3, 3), "channels": 32, "channels_last": True},
    ],
    ids=["batches of taps", "waves of images", "streamed rows"],
)
def test_the_cpus_paths_for_large_problems(open_host, name, options):
    case = deform.make(**options)
    if case.inputs[0].size < 400_000:
        assert_agrees(open_host(name), case, *deform.expect(case))
        return
    # Too many for torchvision to be quick, but the other layout is checked against it.
    rows = open_host(name).forward(*case)
    planes = open_host(name).forward(case.op, case.attributes | {"channels_last": 0}, case.inputs)
    assert_array_equal(rows, planes.reshape(32, 9, -1).T.reshape(rows.shape))


@pytest.mark.parametrize("runtime", [OnnxRuntime, PyTorch])
@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda a: a[0], r"features has shape \[8,7,9\], but must be \[N,C,H,W\]"),
        (0, lambda a: a[:, :6], "features has 6 channels, but first_channel and channels need 8"),
        (0, lambda a: a[:, :, :0], "H and W from 1 to 16777216"),
        (0, lambda a: np.concatenate([a, a[:, :1]], 1), "2 groups, but they must divide the 9"),
        (1, lambda a: a[:1], r"offsets has shape \[1,24,7,9\], but must be \[2,groups\*12,7,9\]"),
        (1, lambda a: a[:, :23], r"offsets has shape \[2,23,7,9\]"),
        (1, lambda a: a[:, :0], r"offsets has shape \[2,0,7,9\]"),
        (1, lambda a: a[:, :, :6], r"offsets has shape \[2,24,6,9\]"),
        (1, lambda a: a[..., :8], r"offsets has shape \[2,24,7,8\]"),
        (2, lambda a: a[:, :6], r"mask has shape \[2,6,7,9\], .* beside offsets of shape"),
        (2, lambda a: a[..., :8], r"mask has shape \[2,12,7,8\]"),
    ],
)
def test_a_wrong_shape_is_named(runtime, index, change, message):
    case = deform.make()
    case.inputs[index] = np.ascontiguousarray(change(case.inputs[index]))
    with pytest.raises(Exception, match=f"DeformIm2Col: .*{message}"):
        runtime().forward(*case)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel_width": 257}, "kernel_width is 257, but the limit is 256"),
        ({"pad_left": -1}, "pad_left is -1, but must be at least 0"),
        ({"dilation_height": 5}, "as large as the dilated kernel, once it is padded"),
    ],
)
def test_a_wrong_attribute_is_named(change, message):
    case = deform.make()
    with pytest.raises(Exception, match=message):
        OnnxRuntime().forward(case.op, case.attributes | change, case.inputs)
