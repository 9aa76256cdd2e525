"""What a detector's check holds at once, what it tells meanwhile, and when it warns or refuses."""

import weakref
from collections.abc import Sequence

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torchvision.models.detection import transform

import roideploy_export
from roideploy_export._check.modules import check_module
from roideploy_export._check.tensors import MismatchError
from roideploy_export._commands.sources import source_of
from roideploy_export._detectors.adapters import pasting
from roideploy_export._detectors.check import check_detector
from roideploy_export._torch.request import Request
from support import detectors, shapes
from support.checking import check

PHOTO = shapes.picture(3)[0]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "m.onnx"
    roideploy_export.export(shapes.trained(), None, path, exporter="torchscript", check=False)
    return path


@pytest.fixture
def deferring(monkeypatch):
    """As if every photo were too large for its masks to be pasted together."""
    monkeypatch.setattr(pasting, "_MAX_PIXELS", 0)


def test_masks_that_are_pasted_later_are_the_frameworks(deferring):
    model, photos = shapes.trained(), [PHOTO, shapes.picture(4, 90, 150)[0]]
    results = source_of(model, None, Request()).run_reference(photos, {}).results
    for found, expected in zip(results, detectors.stock_detections(model, *photos), strict=True):
        assert isinstance(found["masks"], pasting.DeferredMasks)
        assert_array_equal(list(found["masks"]), expected["masks"], strict=True)
        assert_array_equal(found["masks"][1:3], expected["masks"][1:3], strict=True)


def test_a_large_photos_masks_are_pasted_one_at_a_time(path, monkeypatch):
    stock, pixels = transform.paste_masks_in_image, []

    def paste(masks, boxes, size):
        pixels.append(len(masks) * size[0] * size[1])
        return stock(masks, boxes, size)

    monkeypatch.setattr(transform, "paste_masks_in_image", paste)
    photo = PHOTO.repeat(20, 0).repeat(20, 1)
    (expected,) = detectors.stock_detections(shapes.trained(), PHOTO)
    assert len(expected["boxes"]) * photo[..., 0].size > pasting._MAX_PIXELS
    check(shapes.trained(), path, [photo])
    assert max(pixels) == photo[..., 0].size


@pytest.mark.parametrize(
    ("change", "is_harmless"),
    [
        (torch.clone, True),
        (torch.round, False),
        (torch.Tensor.round_, False),
        (torch.Tensor.zero_, False),
    ],
)
def test_a_models_own_code_still_gets_the_real_masks(path, deferring, change, is_harmless):
    model = shapes.trained()
    model.register_forward_hook(
        lambda _module, _inputs, output: [r | {"masks": change(r["masks"])} for r in output]
    )
    if is_harmless:
        check(model, path, [PHOTO])
    else:
        with pytest.raises(MismatchError, match="the results in the photo's pixels"):
            check(model, path, [PHOTO])


def test_a_fault_in_the_last_deferred_mask_is_found(path, deferring, monkeypatch):
    (expected,) = detectors.stock_detections(shapes.trained(), PHOTO)
    stock, last = transform.paste_masks_in_image, torch.tensor(expected["boxes"][-1])

    def paste(masks, boxes, size):
        is_last = torch.isclose(boxes, last).all(1)[:, None, None, None]
        return stock(torch.where(is_last, 0.9 * masks, masks), boxes, size)

    monkeypatch.setattr(transform, "paste_masks_in_image", paste)
    with pytest.raises(MismatchError, match="on the example: the results in the photo's pixels"):
        check(shapes.trained(), path, [PHOTO])


class Unread(Sequence):
    def __init__(self):
        self.read = []

    def __len__(self):
        return 5

    def __getitem__(self, index):
        photo = shapes.picture(range(5)[index])[0].copy()
        self.read.append(weakref.ref(photo))
        return photo


def test_one_pictures_tensors_are_held_at_a_time_and_each_picture_is_announced(path):
    model, examples, maps, phrases = shapes.trained(), Unread(), [], []
    adapter = source_of(model, None, Request())

    def reference(photos, given):
        # The photo that runs, and the one from which the other pictures are cut.
        assert sum(photo() is not None for photo in examples.read) <= 2
        if "proposals.boxes" not in given:  # which follows a run that is still being compared
            assert not any(earlier() is not None for earlier in maps)
        recording = adapter.run_reference(photos, given)
        maps.append(weakref.ref(recording.stages["maps.0"]))
        return recording

    description = adapter.describe()
    check_detector(description, reference, examples, path, 1e-3, phrases.append)
    assert phrases[:2] == ["checking a large, wide picture (1 of 9)", "checking example 1 (2 of 9)"]
    assert phrases[7:] == ["checking a wide strip (8 of 9)", "checking a tall strip (9 of 9)"]


def test_each_input_of_a_module_is_announced():
    class Doubling:
        def __init__(self):
            self.dtypes, self.metadata = {"x": np.dtype(np.float32)}, {}

        def __call__(self, feeds):
            return {"y": 2 * feeds["x"]}

    phrases, example = [], {"x": np.arange(4, dtype=np.float32)}
    check_module(Doubling(), Doubling(), example, {"x": {0: "length"}}, 1e-3, phrases.append)
    assert phrases[0] == "checking the example (1 of 6)"
    assert phrases[2] == "checking inputs where the dynamic axes are doubled (3 of 6)"
    assert [phrase[-8:] for phrase in phrases] == [f"({n} of 6)" for n in range(1, 7)]


def failing_on(is_refused):
    def refuse(_module, inputs):
        if is_refused(*inputs[0].shape):
            raise RuntimeError("not this shape")

    model = shapes.trained()
    model.backbone.register_forward_pre_hook(refuse)
    return model


@pytest.mark.parametrize(
    ("is_refused", "message"),
    [
        (lambda _b, _c, height, _w: height < 40, "a wide strip, so a thicker wide strip was"),
        (lambda batch, *_: batch > 1, "and a small one, so the tall picture alone was"),
    ],
)
def test_an_extreme_that_the_model_refuses_is_replaced(path, is_refused, message):
    with pytest.warns(UserWarning, match=f"{message} checked in its place: not this shape"):
        check(failing_on(is_refused), path, [PHOTO])


def test_a_model_that_fails_on_an_ordinary_picture_is_refused(path):
    with pytest.raises(ValueError, match=r"fails on the tall picture alone.*--no-check.*not this"):
        check(failing_on(lambda _b, _c, height, _w: height > 200), path)


@pytest.fixture
def blind(tmp_path):
    model, path = shapes.trained(box_score_thresh=0.999999), tmp_path / "m.onnx"
    model.roi_heads.box_predictor.cls_score.bias.data[0] += 100
    roideploy_export.export(model, None, path, exporter="torchscript", check=False)
    return model, path


def test_a_model_that_finds_nothing_is_compared_to_its_last_step(blind, monkeypatch):
    for examples, where in (([], "the check's made-up pictures"), ([PHOTO], "the example")):
        with pytest.warns(UserWarning, match=f"nothing in {where}, .*--example, or `args`"):
            tally, _ = check(*blind, examples)
        assert tally.totals["the head for masks"].compared
    stock = transform.resize_boxes
    monkeypatch.setattr(transform, "resize_boxes", lambda *given: stock(*given) + 1)
    with pytest.raises(MismatchError, match="random scores: the results in the photo's pixels"):
        check(*blind)
