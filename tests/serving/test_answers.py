"""Faults that a server meets only by chance."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

import roideploy
from roideploy._detector import batches
from roideploy._serving import answers
from support import constant_detector, triton


@pytest.fixture
def detector(tmp_path):
    """It runs out of memory on any batch with a white photo."""
    path = constant_detector.save(tmp_path / "m.onnx", score_threshold=0.001, exif=None)
    made = roideploy.Detector(path, masks="rle")
    run, made.batches = made._pipeline.runner, []

    def fussy(feeds):
        made.batches.append(len(feeds["images"]))
        if feeds["images"].max() > 0.99:
            raise MemoryError("no room")
        return run(feeds)

    made._pipeline.runner = fussy
    return made


def request(*levels):
    """The score of a photo's second box is its grey level over 255. With None, it is damaged."""
    photos = [triton.encoded(np.full((8, 8), n, np.uint8)) if n else b"?" for n in levels]
    return answers.Request(photos, None)


def levels(outputs):
    return (outputs["scores"][:, 1] * 255).round().tolist()


def test_a_damaged_photo_fails_only_its_own_request(detector):
    first, damaged, last = answers.answer(detector, [request(1, 2), request(3, None), request(4)])
    assert (levels(first), levels(last), detector.batches) == ([1, 2], [4], [4])
    assert isinstance(damaged, answers.BadRequestError)


def test_a_photo_on_which_the_model_fails(detector):
    first, failed, last = answers.answer(detector, [request(1), request(2, 255), request(3)])
    assert (levels(first), levels(last)) == ([1], [3])
    assert isinstance(failed, MemoryError)


def test_large_photos_do_not_all_wait_in_memory(detector, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_WAITING_BYTES", 150_000)  # a photo takes 98,304
    requests = [request(1, 2, 3), request(4, 5, None), request(6)]
    first, damaged, last = answers.answer(detector, requests)
    assert (levels(first), levels(last), detector.batches) == ([1, 2, 3], [6], [2, 2, 2])
    assert isinstance(damaged, answers.BadRequestError)


def test_a_threshold_below_the_models_own(detector):
    requests = [request(9)._replace(score_thresholds=np.float32([t])) for t in (0.0009, 0.001, 0)]
    low, own, none = answers.answer(detector, requests)
    assert isinstance(low, answers.BadRequestError)
    assert "itself drops every score below 0.001" in str(low)
    assert levels(own) == levels(none) == [9]


def test_no_page_is_left_out(detector):
    content, page = io.BytesIO(), Image.new("RGB", (8, 4))
    page.save(content, "TIFF", save_all=True, append_images=[page])
    (error,) = answers.answer(detector, [answers.Request([content.getvalue()], None)])
    assert isinstance(error, answers.BadRequestError)
    assert "has 2 pages" in str(error)


def test_a_turned_photo_is_refused_with_a_way_on_that_a_server_has(detector):
    content, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (8, 4)).save(content, "JPEG", exif=exif)
    (error,) = answers.answer(detector, [answers.Request([content.getvalue()], None)])
    assert isinstance(error, answers.BadRequestError)
    assert "export the model again with --exif" in str(error)
    assert "exif=" not in str(error)
