"""The check's run of detectron2 pastes its masks later."""

from numpy.testing import assert_array_equal

from frameworks.detectron2.models import MASK_RCNN, narrow_config, predictor, seeded
from roideploy_export._commands.sources import source_of
from roideploy_export._detectors.adapters import pasting
from roideploy_export._torch.request import Request
from support.detectors import WIDE


def test_masks_that_are_pasted_later_are_the_frameworks(monkeypatch):
    monkeypatch.setattr(pasting, "_MAX_PIXELS", 0)
    model = seeded(config := narrow_config(MASK_RCNN))
    adapter, expected = source_of(model, config, Request()), predictor(model, config)(WIDE)
    (found,) = adapter.run_reference([WIDE], {}).results
    assert isinstance(found["masks"], pasting.DeferredMasks)
    assert_array_equal(list(found["masks"]), expected["masks"], strict=True)
