"""The overlap of two rotated boxes, as the thresholds at which one of them suppresses the other."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import rotated_nms
from support.hosts import PyTorch

F = np.float32
EIGHTHS = np.arange(-8, 9) * np.pi / 4
COUNT = 10 * len(EIGHTHS)


def suppresses(host, first, second, threshold, clockwise=1):
    boxes = np.stack([first, second], 1).astype(F)
    inputs = [boxes, np.tile(F([2, 1]), (len(boxes), 1)), np.zeros((len(boxes), 2), np.int32)]
    attributes = {"max_output": 2, "iou_threshold": float(threshold), "clockwise": clockwise}
    return host.forward("PaddedNMSRotated", attributes, inputs)[:, 1] < 0


def any_boxes(random):
    """Half of them lie at the multiples of 45 degrees."""
    angles = np.resize(EIGHTHS, COUNT)
    angles[::2] = random.uniform(-7, 7, COUNT // 2)
    centres, sides = random.uniform(-8, 8, (COUNT, 2)), random.uniform(2, 30, (COUNT, 2))
    return np.column_stack([centres, sides, angles])


def moved(boxes, along, across):
    """By those shares of their own sides."""
    u, v = along * boxes[:, 2], across * boxes[:, 3]
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    return boxes + np.pad(np.stack([u * cos - v * sin, u * sin + v * cos], 1), ((0, 0), (0, 3)))


def turned(boxes, angle):
    return np.column_stack([boxes[:, :4], boxes[:, 4] + angle])


def scaled(boxes, width, height):
    return boxes * [1, 1, width, height, 1]


@functools.cache
def families():
    """Pairs of float32 boxes, by what is hard about them."""
    random = np.random.default_rng(0)
    a, b = any_boxes(random), random.permutation(any_boxes(random))
    share, noise = random.uniform(-1, 1, COUNT), random.standard_normal((COUNT, 5))
    thin, thinner = scaled(a, 10, 0.1), scaled(a, 100, 0.01)
    far = np.array([1e6, -3e6, 0, 0, 0])
    pairs = {
        "any": (a, b),
        "identical": (a, a),
        "nearly identical": (a, a + noise * 10.0 ** random.integers(-7, -1, (COUNT, 1))),
        "a half turn apart": (a, turned(a, np.pi)),
        "with their sides swapped": (a, turned(a[:, [0, 1, 3, 2, 4]], np.pi / 2)),
        "turned about one centre": (a, turned(a, np.repeat(EIGHTHS, 10))),
        "nested": (a, moved(a, share / 5, share / 7) * [1, 1, 0.5, 0.6, 1]),
        "nested along three sides": (a, scaled(moved(a, 0.25, 0), 0.5, 1)),
        "slid along two sides": (a, moved(a, share, 0)),
        "touching along a side": (a, moved(a, 1, share)),
        "touching at a corner": (a, moved(a, 1, -1)),
        "thin and slid": (thin, moved(thin, share / 2, share[::-1] / 2)),
        "thin and nearly parallel": (thin, turned(thin, share / 100)),
        "thin and crossing": (thin, scaled(b, 10, 0.1)),
        "thin across a wide one": (thinner, b),
        "very thin and identical": (thinner, thinner),
        "very thin and nearly parallel": (thinner, turned(thinner, share / 1e4)),
        "far from the origin": (a + far, b + far),
        "many turns round": (turned(a, 1000), turned(b, -3000)),
        "tiny": (a * [*[1e-12] * 4, 1], b * [*[1e-12] * 4, 1]),
        "huge": (a * [*[1e15] * 4, 1], b * [*[1e15] * 4, 1]),
    }
    return {name: (F(first), F(second)) for name, (first, second) in pairs.items()}


def error_bound(first, second):
    """As docs/operators.md states it."""
    sides = np.stack([first[:, 2:4], second[:, 2:4]])
    return 5e-7 * (sides.max(2) / sides.min(2)).max(0)


@pytest.mark.parametrize("family", families())
def test_each_overlap_is_shapelys(family):
    host, (first, second) = PyTorch(), families()[family]
    overlaps, bounds = rotated_nms.iou(first, second), error_bound(first, second)
    for one, other, overlap, bound in zip(first, second, overlaps, bounds, strict=True):
        both_ways = ([one, other], [other, one])
        assert not suppresses(host, *both_ways, overlap + bound).any(), (one, other, overlap)
        if overlap > bound:
            assert suppresses(host, *both_ways, overlap - bound).all(), (one, other, overlap)


@functools.cache
def some_of_each_family():
    first, second = (
        np.concatenate(boxes)[::37] for boxes in zip(*families().values(), strict=True)
    )
    return first, second, rotated_nms.iou(first, second)


def test_every_host_decides_as_shapely_does(host):
    first, second, overlaps = some_of_each_family()
    for threshold in (0.01, 0.3, 0.999):
        is_clear = np.abs(overlaps - threshold) > error_bound(first, second)
        found = suppresses(host, first, second, threshold)
        assert_array_equal(found[is_clear], overlaps[is_clear] > threshold)


def test_no_overlap_is_above_1():
    for first, second in families().values():
        assert not suppresses(PyTorch(), first, second, 1).any()


def test_identical_boxes_overlap_wholly_however_thin():
    for first, _ in families().values():
        assert suppresses(PyTorch(), first, first, 1 - 1e-6).all()


def test_a_threshold_of_0_tells_apart_from_overlapping():
    host, (boxes, _) = PyTorch(), families()["any"]
    for along, across in ((1, 0.3), (-0.6, 1), (1, -1)):
        assert not suppresses(host, boxes, moved(boxes, along * 1.0001, across * 1.0001), 0).any()
        assert suppresses(host, boxes, moved(boxes, along * 0.9999, across * 0.9999), 0).all()
    specks = scaled(moved(boxes, 0.4, -0.3), 1e-9, 1e-9)
    assert suppresses(host, boxes, specks, 0).all()
    assert suppresses(host, specks, boxes, 0).all()


def test_boxes_that_touch_at_right_angles_do_not_overlap(host):
    angles = itertools.product(EIGHTHS[4:13:2], repeat=2)
    first, second = zip(*(([0, 0, 64, 64, a], [33, 5, 2, 2, b]) for a, b in angles), strict=True)
    assert not suppresses(host, first, second, 0).any()


def test_an_empty_box_overlaps_nothing(host):
    boxes = families()["any"][0][:8]
    for width, height in ((0, 1), (1, 0), (0, 0), (-1, 1), (-1, -1), (1e-30, 1e-30), (1e30, 1e30)):
        empty = scaled(boxes, width, height)
        first, second = np.vstack([boxes, empty, empty]), np.vstack([empty, boxes, empty])
        assert not suppresses(host, first, second, 0).any(), (width, height)


def test_clockwise_turns_the_x_axis_towards_the_y_axis(host):
    diagonal, below_and_right = [[0, 0, 40, 2, np.pi / 4]], [[10, 10, 2, 2, 0]]
    assert suppresses(host, diagonal, below_and_right, 0, clockwise=1).all()
    assert not suppresses(host, diagonal, below_and_right, 0, clockwise=0).any()
