"""What the sweeps do not show of PrepareImages and FindKeypoints."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from support import images, keypoints
from support.hosts import BFLOAT16

F = np.float32


@pytest.mark.parametrize("resize", images.RESIZES)
def test_every_width_of_bytes_around_a_vector(host, resize):
    for old, new in ((15, 16), (64, 17), (65, 64), (33, 130), (130, 31), (131, 30)):
        options = {"old": (3, old), "new": (4, new), "images": 1, "dtype": np.uint8}
        case = images.make(1, resize=resize, **options)
        assert_array_equal(host.forward(*case), images.expect(case))


def test_pytorchs_own_resize(host):
    case = images.make(old=(40, 31), new=(23, 77), mean=[0.0] * 3, std=[1.0] * 3)
    planes = torch.tensor(case.inputs[0]).permute(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(planes, (23, 77), mode="bilinear")
    assert_allclose(host.forward(*case)[..., :23, :77], expected, atol=2e-3)


def empty(*shape):
    return np.zeros((0, *shape), np.int32)


BAD_IMAGES = [
    ({"std": [1.0, 0.0, 1.0]}, {}, "std has a 0"),
    ({"std": [1.0]}, {}, "std has 1 values, but mean has 3"),
    ({"mean": [1.0], "std": [1.0], "border": [], "bgr": 1}, {}, "3 or more for bgr"),
    ({"resize": "cubic"}, {}, "resize is 'cubic'"),
    ({}, {0: np.zeros((1, 4, 4, 2), F)}, "has 2 channels, but must have 1, or the 3"),
    ({}, {0: np.zeros((1, 0, 4, 3), F)}, "with sides from 1"),
    ({}, {2: empty(17, 999)}, "no larger than padded"),
    ({}, {2: empty(0, 5)}, "with sides from 1"),
    ({}, {3: empty(16, 45)}, "no larger than bordered"),
]


def test_bad_images(host):
    for attributes, inputs, message in BAD_IMAGES:
        case = images.make(1)
        given = [inputs.get(n, array) for n, array in enumerate(case.inputs)]
        with pytest.raises(Exception, match=f"PrepareImages: .*{message}"):
            host.forward(case.op, case.attributes | attributes, given)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_half_heat_maps_give_float32(host, dtype):
    case = keypoints.make(cells=(20, 21), sides=(30, 90)).astype(dtype)
    expected = keypoints.expect(case.astype(F))
    assert_allclose(host.forward(*case), expected, atol=1e-5, rtol=2e-5, strict=True)


def test_smooth_peaks_and_ridges(host):
    """In a large box, the pixels beside the highest may be as high within rounding."""
    case, (y, x) = keypoints.make(1, boxes=3, cells=(28, 28), sides=(200, 600)), np.mgrid[:28, :28]
    hill, ridge = -(np.hypot(y - 9.3, x - 20.6) ** 2) / 9, np.sin(y / 5) - (x - y / 2 - 3) ** 2
    case.inputs[0][:] = [hill, ridge, x + y / 3]
    found, expected = host.forward(*case), keypoints.expect(case)
    assert_allclose(found[..., 2:], expected[..., 2:], atol=2e-5, rtol=1e-4)
    assert_allclose(found[..., :2], expected[..., :2], atol=1.001)


def test_a_flat_or_spoilt_map_gives_its_first_pixel(host):
    for value in (0.0, 0.3, np.nan, np.inf, -np.inf):
        maps = np.full((1, 1, 5, 6), value if np.isfinite(value) else 1, F)
        maps[0, 0, 3, 4] = value
        found = host.forward("FindKeypoints", {}, [maps, F([[0, 10, 20, 8202, 8212]])])
        scores = [value, 1 / 30] if np.isfinite(value) else [np.nan] * 2
        assert_allclose(found[0, 0], [10.5, 20.5, *scores], rtol=1e-6)


def test_a_peak_far_above_every_cell_has_detectron2s_probability(host):
    case = keypoints.make(boxes=1, points=1, cells=(6, 6), sides=(60, 90))
    case.inputs[1][:, 0] = 0
    case.inputs[0][:] = -1000
    case.inputs[0][..., 2:4, 2:4] = 0
    ((_, _, height, probability),) = host.forward(*case)[0]
    assert height > 200
    assert probability == np.inf  # 1 over a sum of exponentials, all of which vanish


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_a_bad_box(host, value):
    case = keypoints.make()
    expected = keypoints.expect(case)
    case.inputs[1][1:3, 3], expected[2] = value, np.nan
    if host.cuda:
        assert_allclose(host.forward(*case), expected, atol=1e-5, rtol=2e-5)
    else:
        with pytest.raises(Exception, match="FindKeypoints: row 2 is not a finite box of at most"):
            host.forward(*case)
