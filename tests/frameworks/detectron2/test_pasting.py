"""The check's run of detectron2 pastes its masks later."""

from numpy.testing import assert_array_equal

from frameworks.detectron2.models import MASK_RCNN, narrow_config, predictor, seeded
from roideploy_export._detectors.adapters import Limits, adapter_for, pasting
from support.detectors import WIDE


def test_masks_that_are_pasted_later_are_the_frameworks(monkeypatch):
    monkeypatch.setattr(pasting, "_MAX_PIXELS", 0)
    model = seeded(config := narrow_config(MASK_RCNN))
    adapter, expected = adapter_for(model), predictor(model, config)(WIDE)
    pipeline = adapter.configure(model, config, Limits())
    (found,) = adapter.run_reference(model, pipeline, [WIDE], {}).results
    assert isinstance(found["masks"], pasting.DeferredMasks)
    assert_array_equal(list(found["masks"]), expected["masks"], strict=True)
