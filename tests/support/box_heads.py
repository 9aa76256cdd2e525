"""Compares a file's rows with what hooks on the framework's own classifiers have seen."""

import contextlib

import numpy as np
from numpy.testing import assert_allclose

OUTPUTS = ["class_scores", "embeddings"]


@contextlib.contextmanager
def watching(*classifiers):
    """Yields a list that gets the input and the logits of each of their calls."""
    calls = []
    with contextlib.ExitStack() as stack:
        for layer in classifiers:
            stack.enter_context(
                layer.register_forward_hook(lambda _, given, got: calls.append((given[0], got)))
            )
        yield calls


def assert_rows_of_proposals(found, scores, embeddings):
    """Those are the framework's, for every proposal. A detection's score tells which is its own."""
    scores, rows = np.asarray(scores), np.arange(len(found["labels"]))
    assert len(rows) >= 5
    assert_allclose(found["class_scores"][rows, found["labels"]], found["scores"], atol=1e-6)
    sources = np.abs(scores[:, None] - found["class_scores"]).max(2).argmin(0)
    assert_rows_in_order(found, scores[sources], np.asarray(embeddings)[sources])


def assert_rows_in_order(found, scores, embeddings):
    assert_allclose(found["class_scores"], scores, atol=1e-3)
    assert_allclose(found["embeddings"], embeddings, atol=1e-3 * float(abs(embeddings).max()))


def assert_labelled(found, boxes, scores, embeddings, first_label=0):
    assert found["boxes"].tolist() == np.float32(boxes).tolist()
    assert_rows_in_order(found, scores, embeddings)
    classes = np.asarray(scores)[:, first_label:]
    assert (found["labels"] - first_label).tolist() == classes.argmax(1).tolist()
    assert_allclose(found["scores"], classes.max(1), atol=1e-3)


def some_boxes(photo, count=9, rotated_by=None):
    """With angles of up to `rotated_by` either way, as a centre and two sides."""
    random, extent = np.random.default_rng(1), np.array(photo.shape[1::-1])
    sides = extent * random.uniform(0.1, 0.6, (count, 2))
    starts = random.uniform(0, 1, (count, 2)) * (extent - sides)
    if rotated_by is None:
        return np.hstack([starts, starts + sides], dtype=np.float32)
    angles = random.uniform(-rotated_by, rotated_by, (count, 1))
    return np.hstack([starts + sides / 2, sides, angles], dtype=np.float32)
