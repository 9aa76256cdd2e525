"""examples/plain_graph.py, around a plain file, must give the framework's results."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import roideploy
from roideploy._detector.resize import resize_image
from roideploy._detector.results import finish, photo_ratio
from roideploy._detector.settings import Settings
from support import stored
from support.detectors import assert_same
from support.partners import assert_partners
from support.paths import DATA, ROOT


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples/plain_graph.py")))


def detect(example, session, photo):
    found = example.detect(session, photo)
    return {name: np.array([row[name] for row in found]) for name in found[0]}


def test_torchvisions_results(example, trained):
    session = roideploy.session(trained.plain)
    for photo, expected in zip(trained.photos[:10], trained.expected, strict=False):
        assert_same(detect(example, session, photo), expected, pixels=1e-2, score=1e-4)


@pytest.mark.parametrize("name", ["detectron2", "mmdet", "mmrotate"])
def test_the_other_frameworks_results(example, name):
    photo, expected = stored.results(DATA / "version-2" / name)
    session = roideploy.session(DATA / "version-2" / name / "model.onnx")
    assert_partners(detect(example, session, photo), expected, **stored.DETECTIONS)


@pytest.mark.parametrize("name", ["panoptic", "scale-factor"])
def test_further_steps_of_a_pipeline(example, name):
    photo, expected = stored.results(DATA / "version-6" / name)
    expected.pop("segment_labels", None)
    session = roideploy.session(DATA / "version-6" / name / "model.onnx")
    assert_partners(detect(example, session, photo), expected, **stored.DETECTIONS)


def test_a_file_of_format_1(example):
    photo, expected = stored.results(DATA / "version-1/detector")
    session = roideploy.session(DATA / "version-1/detector/model.onnx")
    assert_partners(detect(example, session, photo), expected, **stored.DETECTIONS)


# The rest hold it to `Detector`'s own steps, which the frameworks' tests hold to the frameworks.


@pytest.mark.parametrize("framework", ["torchvision", "detectron2", "mmdet"])
def test_sizes(example, framework):
    settings = Settings(800, 1333, None, 32, [0], [1], framework=framework)
    for side in range(1, 3000):
        for size in [(side, 2 * side), (3 * side, 2 * side), (side, 640)]:
            assert example.new_size(vars(settings), *size) == settings.resized(*size)


@pytest.mark.parametrize("kind", ["opencv", "pillow"])
def test_pixels(example, kind):
    photo = np.random.default_rng(0).integers(0, 256, (90, 133, 3), np.uint8)
    for size in [(31, 47), (45, 66), (200, 301)]:
        found = example.resize(getattr(example, kind), photo, *size)
        assert_array_equal(found.transpose(2, 0, 1), resize_image(photo, *size, kind))


def test_detectron2s_rotated_boxes(example):
    others = {"framework": "detectron2", "box_convention": "degrees"}
    settings, size = Settings(0, 0, (90, 70), 1, [0], [1], **others), (200, 300)
    boxes = np.float32([[9, 80, 40, 30, 0.004], [30, 20, 9, 30, -2.5], [-50, 20, 9, 9, 0]])
    ratio = photo_ratio(settings, size)
    *found, dropped = (example.box_in_photo(others, box, ratio, *size) for box in boxes)
    rows = {"boxes": boxes, "scores": np.ones(3), "labels": np.ones(3)}
    assert dropped is None
    assert_allclose(found, finish(settings, rows, size)["boxes"], rtol=1e-5)
