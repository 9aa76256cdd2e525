"""Faults that a server meets only by chance."""

import numpy as np
import pytest

import roideploy
from roideploy._serving import answers
from support import constant_detector, triton


class Fussy(roideploy.Detector):
    """It runs out of memory on any batch with a white photo."""

    def _detect(self, batch):
        self.batches.append(len(batch))
        if any(photo.feeds["images"].min() > 0.99 for photo in batch):
            raise MemoryError("no room")
        return super()._detect(batch)


@pytest.fixture
def detector(tmp_path):
    made = Fussy(constant_detector.save(tmp_path / "m.onnx"), masks="rle")
    made.batches = []
    return made


def request(*levels):
    """The score of a photo's second box is its grey level over 255. With None, it is damaged."""
    photos = [triton.encoded(np.full((8, 8), n, np.uint8)) if n else b"?" for n in levels]
    return answers.Request(photos, None)


def levels(outputs):
    return (outputs["scores"][:, 1] * 255).round().tolist()


def test_a_damaged_photo_keeps_its_request_out_of_the_batch(detector):
    first, damaged, last = answers.answer(detector, [request(1, 2), request(3, None), request(4)])
    assert (levels(first), levels(last), detector.batches) == ([1, 2], [4], [3])
    assert isinstance(damaged, answers.BadRequestError)


def test_a_photo_on_which_the_model_fails(detector):
    first, failed, last = answers.answer(detector, [request(1), request(2, 255), request(3)])
    assert (levels(first), levels(last)) == ([1], [3])
    assert isinstance(failed, MemoryError)


def test_large_photos_do_not_all_wait_in_memory(detector, monkeypatch):
    monkeypatch.setattr(answers, "_MAX_WAITING_BYTES", 8 * 8 * 3)
    requests = [request(1, 2, 3), request(4, 5, None), request(6)]
    first, damaged, last = answers.answer(detector, requests)
    assert (levels(first), levels(last), detector.batches) == ([1, 2, 3], [6], [2, 2, 1])
    assert isinstance(damaged, answers.BadRequestError)
