"""The parts of a check, on arrays whose right verdict is plain."""

import numpy as np
import pytest
import shapely
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from roideploy._detector.overlap import intersections
from roideploy_export._check.candidates import Candidates, find_breach
from roideploy_export._check.outputs import compare_outputs
from roideploy_export._check.tensors import difference
from roideploy_export._graph.selection import Selection, Threshold

ROW = [900, 0.1, 0.9]


@pytest.mark.parametrize("tolerance", [1e-3, 2e-2])
@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (ROW, [900, 0.9, 0.1]),
        ([[n] for n in ROW], [[900], [0.9], [0.1]]),
        ([[100, 200, 300, 400, 0.9]] * 9, [[100, 200, 300, 400, 0.8]] * 9),
        ([1e6] + [1.0] * 99, [1e6] + [1.0] * 98 + [1.1]),
        ([np.nan], [np.nan]),
        ([np.inf], [np.inf]),
        ([1.0], [np.nan]),
        ([2**40], [2**40 + 1]),
        ([True], [False]),
        (["cat"], ["dog"]),
        ([[1.0, 2]], [1.0, 2]),
        (1.0, 1.1),
    ],
)
def test_values_that_differ(expected, found, tolerance):
    assert not difference("x", np.array(expected), np.array(found), tolerance).ok


@pytest.mark.parametrize("shape", [(), (1,), (1, 5), (300, 4), (2, 91), (4, 256, 7, 7)])
def test_a_sum_in_another_precision_does_not(shape):
    terms = np.random.default_rng(0).normal(size=(*shape, 64))
    for dtype, tolerance in ((np.float32, 1e-3), (np.float16, 2e-2)):
        found = difference("x", terms.sum(-1), terms.astype(dtype).sum(-1), tolerance)
        assert (found.ok, found.compared) == (True, np.prod(shape))
        assert found.largest > 0


def faults(model, feeds, found):
    differences = compare_outputs(model, feeds, model(feeds), found, 1e-3)
    return [d.name for d in differences if not d.ok], sum(d.excused for d in differences)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["same", "reversed"])
def test_detections_may_come_in_another_order_but_not_with_other_masks(order):
    random = np.random.default_rng(0)
    outputs = {
        "a": np.sort(random.uniform(0, 500, (10, 4))),
        "b": np.arange(10),
        "c": np.full(10, 0.9),
        "d": random.random((10, 1, 9, 9)),
    }
    found = {name: rows[order].copy() for name, rows in outputs.items()}
    assert faults(lambda _: outputs, {}, found) == ([], 0)
    found["d"][7, 0, 4, 4] += 0.1
    assert faults(lambda _: outputs, {}, found) == (["output d"], 0)


def test_a_heads_answers_for_given_boxes_keep_their_order():
    random = np.random.default_rng(0)
    outputs = {"a": random.normal(size=(9, 4)), "b": np.arange(9), "c": random.random(9)}
    found = {name: rows[::-1] for name, rows in outputs.items()}
    assert faults(lambda _: outputs, {}, found)[0] == ["output a", "output b", "output c"]


def test_a_row_is_excused_on_a_threshold_and_nowhere_else():
    def detect(feeds, threshold=0.5):
        kept = np.flatnonzero(feeds["scores"] > threshold)
        boxes = 50.0 * kept[:, None] + [0, 0, 40, 40]
        return {"boxes": boxes, "labels": kept, "scores": feeds["scores"][kept]}

    feeds = {"scores": np.array([0.9, 0.8, 0.7, 0.52, 0.50001, 0.49999, 0.48])}
    assert faults(detect, feeds, detect(feeds, 0.50002)) == ([], 1)
    assert faults(detect, feeds, detect(feeds, 0.49998)) == ([], 1)
    assert faults(detect, feeds, detect(feeds, 0.53)) == (["detections"], 1)
    assert faults(detect, feeds, detect(feeds, 0.47)) == (["detections"], 1)


def test_an_index_is_excused_on_a_tie_and_nowhere_else():
    def best(feeds):
        return {"index": feeds["x"].argmax(1)}

    feeds = {"x": np.array([[0.7, 0.7, 0.1], [0.2, 0.7, 0.69]])}
    assert faults(best, feeds, {"index": np.array([1, 1])}) == ([], 1)
    assert faults(best, feeds, {"index": np.array([2, 1])})[0] == ["output index"]
    assert faults(best, feeds, {"index": np.array([0, 2])})[0] == ["output index"]


@given(st.integers(0, 10**6), st.booleans())
def test_any_outcome_of_torchvisions_nms_follows_the_rules_and_no_other_does(seed, tied):
    random = np.random.default_rng(seed)
    starts = random.integers(0, 30, (40, 2))
    boxes = np.hstack([starts, starts + random.integers(10, 30, (40, 2))]).astype(np.float32)
    scores = (random.integers(1, 5, 40) / 5 if tied else random.permutation(40) / 40).astype("f")
    groups, rules = random.integers(0, 2, 40), Selection(Threshold(0.21), Threshold(1), 0.4321, 99)
    slack = np.full((40, 4), 1e-5), np.full(40, 1e-5)
    candidates = Candidates(boxes, scores, groups, *slack, np.zeros(40, bool), boxes, slack[0])

    def breach(rows):
        selected = {"boxes": boxes[rows], "scores": scores[rows], "labels": groups[rows]}
        return find_breach(candidates, rules, selected)

    rounded = scores + random.uniform(-5e-6, 5e-6, 40).astype("f")
    kept = torchvision.ops.batched_nms(*map(torch.tensor, (boxes, rounded, groups)), 0.4321).numpy()
    kept = kept[scores[kept] > 0.21]
    assert breach(kept) is None
    assert breach(np.delete(kept, random.integers(len(kept)))) is not None
    assert breach(np.append(kept, random.choice(np.setdiff1d(range(40), kept)))) is not None
    assert breach(kept[::-1]) is not None


def test_rotated_intersections_are_shapelys():
    random = np.random.default_rng(0)
    boxes = random.uniform([0, 0, 0, 0, -4], [20, 20, 30, 12, 4], (120, 5))
    boxes[:40, 4] = random.integers(-4, 5, 40) * np.pi / 4
    boxes[:20, :4] = boxes[:20, :4].round()
    polygons = [
        affinity.rotate(
            shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, (x, y), True
        )
        for x, y, w, h, angle in boxes
    ]
    for box, polygon in zip(boxes, polygons, strict=True):
        expected = shapely.area(shapely.intersection(polygons, polygon, grid_size=1e-9))
        np.testing.assert_allclose(intersections(boxes, box), expected, atol=1e-5)
