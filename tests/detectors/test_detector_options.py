"""`Detector`: what it takes, its options, and its masks as run lengths."""

import pickle
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.ndimage
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pycocotools import mask as coco_masks
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from roideploy import Detector
from roideploy._detector import rle
from roideploy._detector.results import finish
from roideploy._detector.settings import Settings
from support import constant_detector
from support.detectors import WIDE
from support.paths import DATA

NAMES = ["__background__", "cat", "dog"]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(level, height=20, width=30, channels=3):
    return np.full((height, width, channels), level, np.uint8)


@pytest.mark.parametrize("framework", ["torchvision", "detectron2", "mmdet"])
def test_run_lengths_are_the_dense_masks_as_pycocotools_encodes_them(framework):
    random, size = np.random.default_rng(0), (210, 170)
    starts = random.uniform(-10, 150, (60, 2))
    boxes = np.hstack([starts, starts + np.exp(random.uniform(-2, 5.5, (60, 2)))])
    boxes[:4] = [[0, 0, 170, 210], [-9, -9, 190, 230], [30, 0, 60, 210], [20, 20, 20, 90]]
    masks = scipy.ndimage.uniform_filter(random.random((60, 28, 28)), (0, 3, 3))
    masks[1], masks[2], masks[5], masks[6] = 1, 1, 0, masks[6] > 0.5
    rows = {"boxes": boxes, "masks": masks, "scores": np.ones(60), "labels": np.ones(60)}
    settings = Settings(1, 1, size, 1, [0], [1], framework=framework)
    dense = finish(settings, rows, size)["masks"].reshape(-1, *size) > 0.5
    for mask, found in zip(dense, finish(settings, rows, size, True)["masks"], strict=True):
        expected = coco_masks.encode(np.asfortranarray(mask, np.uint8))
        assert found == {"size": list(size), "counts": expected["counts"].decode()}
        assert rle.area(found) == mask.sum()
        assert rle.from_pixels(mask) == found
        left, top, inside = rle.cropped(found)
        assert [left, top, *inside.shape[::-1]] == coco_masks.toBbox(expected).tolist()
        assert_array_equal(inside, mask[top:, left:][: inside.shape[0], : inside.shape[1]])


def test_a_hundred_masks_of_a_large_photo_take_little_memory():
    path = constant_detector.save(boxes=np.tile(constant_detector.BOXES, (50, 1)))
    detector, photo = Detector(path, masks="rle"), flat(9, 3000, 4000)
    tracemalloc.start()
    masks = detector(photo)["masks"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < photo.nbytes
    assert_allclose(coco_masks.toBbox(masks[98]), [500, 375, 2000, 1875], atol=3)


def test_paths_pillow_images_and_arrays_give_the_same():
    detector, exif = Detector(constant_detector.save()), Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(WIDE)).convert("RGBA").save("a.png", exif=exif)
    loaded = Image.open("a.png")
    loaded.load()
    *others, expected = detector(["a.png", Image.open("a.png"), loaded, WIDE])
    for found in others:
        np.testing.assert_equal(found, expected)


def test_grey_and_four_channels():
    grey = Detector(constant_detector.save("grey.onnx", channels=1))
    four = Detector(constant_detector.save("four.onnx", channels=4))
    Image.new("RGBA", (30, 20), (51, 51, 51, 255)).save("a.png")
    for photo in ("a.png", flat(51), flat(51)[..., 0], Image.new("L", (3, 3), 51)):
        assert grey(photo)["scores"][1] == pytest.approx(0.2, abs=1e-4)
    assert four("a.png")["scores"][1] == pytest.approx(0.4, abs=1e-4)
    with pytest.raises(ValueError, match=r"must be uint8 \[H,W,4]"):
        four(flat(0))


def test_a_long_list_runs_in_small_batches_of_one_shape():
    detector = Detector(constant_detector.save(fixed_size=None), masks="rle")
    run, shapes = detector._pipeline.runner, []
    detector._pipeline.runner = lambda feeds: shapes.append(feeds["images"].shape) or run(feeds)
    photos = [flat(n, 20, 20 + (n % 2 or n % 19)) for n in range(90)]
    found = detector(photos)
    assert_allclose([each["scores"][1] for each in found], np.arange(90) / 255, atol=1e-4)
    assert [each["masks"][0]["size"][1] for each in found] == [p.shape[1] for p in photos]
    assert max(shape[0] for shape in shapes) == 4
    assert sum(shape[0] for shape in shapes) == 90


def test_the_options_hold_and_survive_pickling(tmp_path, monkeypatch):
    detector = Detector(constant_detector.save(), threads=1, score_threshold=0.5, masks="rle")
    detector.class_names = ["mine"]
    monkeypatch.chdir(tmp_path.parent)
    for each in (detector, pickle.loads(pickle.dumps(detector))):
        assert [len(each(flat(level))["masks"]) for level in (100, 200)] == [1, 2]
        assert each._pipeline.runner.session.get_session_options().intra_op_num_threads == 1
        assert each.class_names == ["mine"]


def test_session_options():
    options = onnxruntime.SessionOptions()
    options.enable_mem_pattern = False
    detector = Detector(constant_detector.save(), sess_options=options)
    assert not detector._pipeline.runner.session.get_session_options().enable_mem_pattern
    with pytest.raises(TypeError, match="a Detector with sess_options cannot be pickled"):
        pickle.dumps(detector)


@pytest.mark.parametrize(
    "option",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"score_threshold": 50},
        {"masks": "RLE"},
        {"exif": "yes"},
        {"min_size": 0},
    ],
    ids=str,
)
def test_a_wrong_option(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is .*, but must be"):
        Detector(constant_detector.save(), **option)


@pytest.mark.parametrize("masks", [None, "none"])
def test_masks_can_be_left_out(masks):
    found = Detector(constant_detector.save(), masks=masks)(flat(9))
    assert found.keys() == {"boxes", "labels", "scores"}


def test_exif_replaces_the_files_rule():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(WIDE).save("a.png", exif=exif)
    path = constant_detector.save(exif=None)
    with pytest.raises(ValueError, match="exif='apply'"):
        Detector(path)("a.png")
    for rule, pixels in {"apply": np.rot90(WIDE, -1), "ignore": WIDE}.items():
        detector = pickle.loads(pickle.dumps(Detector(path, exif=rule)))
        assert_array_equal(detector.read("a.png"), pixels)
        assert detector("a.png").draw("a.png").size == pixels.shape[1::-1]


@pytest.mark.parametrize(
    ("threshold", "labels"),
    [({"dog": 0.5}, [1]), ({2: 0.5}, [1]), ({"cat": 1, "dog": 0.3}, [1, 2]), ({"cat": 1}, [1, 2])],
    ids=str,
)
def test_thresholds_by_class(threshold, labels):
    """The cat's score is 1, and the dog's 0.4."""
    found = Detector(constant_detector.save(names=NAMES), score_threshold=threshold)(flat(102))
    assert (found["labels"].tolist(), len(found["masks"])) == (labels, len(labels))


@pytest.mark.parametrize(
    ("names", "threshold", "message"),
    [
        (NAMES, {"dgo": 0.5}, "'dgo', which the model lacks: the nearest of its names are 'dog'"),
        (NAMES, {3: 0.5}, "its labels run from 1 to 2"),
        (None, {0: 0.5}, "its labels run from 1 up"),
        (None, {"dog": 0.5}, "it has no class names, so give labels"),
        (NAMES, {"dog": 0.5, 2: 0.6}, "two scores for the class 2"),
        (NAMES, {"dog": "high"}, "must be a number"),
        (NAMES, {"dog": 0.2}, r"\['dog'] is 0.2, but the model itself drops every score below 0.3"),
        (NAMES, 0, "export it again with a lower --score-threshold"),
    ],
)
def test_a_wrong_threshold(names, threshold, message):
    path = constant_detector.save(names=names, score_threshold=0.3)
    with pytest.raises(ValueError, match=message):
        Detector(path, score_threshold=threshold)


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("version-1/detector/model.onnx", 0.05),
        ("version-2/mmdet/model.onnx", 0.05),
        ("version-3/detectron2/model.onnx", 0.05),
        ("version-3/mmrotate/model.onnx", 0.05),
        ("release-0.1/seeded/portable-end-to-end.onnx", 0.6),
        ("release-0.1/trained/int8.onnx", 0.5),
    ],
)
def test_the_threshold_of_an_older_file_is_found_in_its_graph(name, own):
    assert Detector(DATA / name, score_threshold=own).file_threshold == own
    with pytest.raises(ValueError, match=f"itself drops every score below {own}"):
        Detector(DATA / name, score_threshold=own - 0.01)


def test_a_threshold_that_cannot_be_checked_is_refused():
    path = constant_detector.save(score_threshold=None)
    with pytest.raises(ValueError, match="does not record its own score threshold"):
        Detector(path, score_threshold=0.5)
    assert len(Detector(path)(flat(102))["scores"]) == 2


def test_other_sizes_resize_as_torchvision_does():
    detector = Detector(constant_detector.save(fixed_size=None), min_size=90, max_size=200)
    run, fed = detector._pipeline.runner, []
    detector._pipeline.runner = lambda feeds: fed.append(feeds["images"]) or run(feeds)
    transform = GeneralizedRCNNTransform(90, 200, [0] * 3, [1] * 3, size_divisible=1).eval()
    for photo in (WIDE, WIDE[:20]):
        detector(photo)
        expected, _ = transform([torch.tensor(photo).permute(2, 0, 1) / 255])
        assert_allclose(fed.pop(), expected.tensors, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "export it again with --fixed-size"),
        ({"fixed_size": None, "resize": "none"}, "resize the photos yourself"),
        ({"fixed_size": None}, "limited to 128: give a greater max_size"),
    ],
)
def test_sizes_that_would_have_no_effect(settings, message):
    with pytest.raises(ValueError, match=message):
        Detector(constant_detector.save(**settings), min_size=200)


def test_sizes_that_the_graph_cannot_take():
    with pytest.raises(ValueError, match="an end-to-end graph resizes the photo itself"):
        Detector(DATA / "release-0.1/seeded/portable-end-to-end.onnx", min_size=32)
    model = onnx.load(constant_detector.save(fixed_size=None, padded_size=(128, 128)))
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = 128
    onnx.save(model, "square.onnx")
    assert Detector("square.onnx", max_size=100)(WIDE)
    with pytest.raises(ValueError, match="up to 160×160, and the model was made for 128×128"):
        Detector("square.onnx", max_size=160)
