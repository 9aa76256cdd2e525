"""The check's run of mmdetection pastes its masks later, and takes boxes in the padding."""

import numpy as np
import pytest
from mmdet.models.roi_heads.mask_heads import fcn_mask_head
from numpy.testing import assert_array_equal

import roideploy
from frameworks.mmdet.models import MASK_RCNN, narrow_config, predictor, seeded
from roideploy_export import export
from roideploy_export._commands.sources import source_of
from roideploy_export._detectors.adapters import pasting
from roideploy_export._torch.request import Request
from support.detectors import TALL, WIDE

CASCADE = "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py"


@pytest.mark.parametrize("name", [MASK_RCNN, CASCADE])
def test_masks_that_are_pasted_later_are_the_frameworks(name, monkeypatch):
    monkeypatch.setattr(pasting, "_MAX_PIXELS", 0)
    model = seeded(config := narrow_config(name))
    adapter, expected = source_of(model, config, Request()), predictor(model, config)(WIDE)
    (found,) = adapter.run_reference([WIDE], {}).results
    assert isinstance(found["masks"], pasting.DeferredMasks)
    assert_array_equal(found["boxes"], expected["boxes"], strict=True)
    assert_array_equal(list(found["masks"]), expected["masks"], strict=True)


def test_boxes_in_the_padding(tmp_path, monkeypatch):
    config, path = narrow_config(MASK_RCNN), tmp_path / "model.onnx"
    model = seeded(config)
    config.test_dataloader.dataset.pipeline.insert(2, {"type": "Pad", "size": (480, 480)})
    export(model, TALL, path, config=config, exporter="torchscript", end_to_end=True)
    # On a GPU, mmdetection pastes over the whole photo, which works for any box.
    stock = fcn_mask_head._do_paste_mask
    monkeypatch.setattr(
        fcn_mask_head, "_do_paste_mask", lambda *given, skip_empty: stock(*given, skip_empty=False)
    )
    for found in (predictor(model, config)(TALL), roideploy.Detector(path)(TALL)):
        outside = found["boxes"][:, 0] > TALL.shape[1] + 10
        assert outside.any()
        assert not np.any(found["masks"][outside])
