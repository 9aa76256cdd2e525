"""The rules that the zoo's settings or seeded weights do not reach, against detectron2 itself."""

import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import Boxes, Instances
from numpy.testing import assert_allclose, assert_array_equal

from frameworks.detectron2.models import MASK_RCNN, assert_follows, narrow_config, predictor, seeded
from roideploy._detector.inputs import prepare
from roideploy._detector.results import finish
from roideploy._detector.settings import Settings
from roideploy_export import export
from support.detectors import SQUARE, TALL, WIDE
from support.frameworks import assert_differ, assert_same_end_to_end, assert_same_on_photos

SETTINGS = {
    "anchor offset": {"MODEL.ANCHOR_GENERATOR.OFFSET": 0.5},
    "least proposal": {"MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 30},
    "top-k": {"MODEL.RPN.PRE_NMS_TOPK_TEST": 20},
    "proposal weights": {"MODEL.RPN.BBOX_REG_WEIGHTS": (2.0, 3.0, 0.5, 1.0)},
    "unaligned": {"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlign"},
    "RoIPool": {"MODEL.ROI_MASK_HEAD.POOLER_TYPE": "ROIPool"},
    "samples": {"MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2},
    "fewer levels": {"MODEL.ROI_HEADS.IN_FEATURES": ["p3", "p4"]},
    "agnostic boxes": {"MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True},
    "agnostic masks": {"MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": True},
    "LVIS": {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 1e-4, "TEST.DETECTIONS_PER_IMAGE": 300},
    "RGB": {"INPUT.FORMAT": "RGB", "MODEL.PIXEL_STD": [58.4, 57.1, 57.4]},
    "no resize": {"INPUT.MIN_SIZE_TEST": 0},
}


@pytest.fixture
def stock():
    config = narrow_config(MASK_RCNN)
    return seeded(config), config


@pytest.fixture(scope="module")
def usual():
    config = narrow_config(MASK_RCNN)
    return predictor(seeded(config), config)(TALL)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting(name, usual):
    config = narrow_config(MASK_RCNN, SETTINGS[name])
    assert_differ(assert_follows(seeded(config), config), usual)


def test_all_those_settings_in_a_file(tmp_path):
    changes = {key: value for each in SETTINGS.values() for key, value in each.items()}
    config = narrow_config(MASK_RCNN, changes | {"TEST.DETECTIONS_PER_IMAGE": 40})
    model, path = seeded(config), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", trim=True, check=False)
    assert_same_on_photos(path, predictor(model, config))
    assert_same_end_to_end(path, predictor(model, config))


@torch.no_grad()
def test_a_side_grows_at_most_62_times_and_may_shrink_more(stock):
    model, config = stock
    model.proposal_generator.rpn_head.anchor_deltas.bias.view(-1, 4)[:, 2] = -4.5
    model.roi_heads.box_predictor.bbox_pred.bias.view(-1, 4)[:, 2] = 5 * 6
    widths = np.diff(assert_follows(model, config)["boxes"][:, ::2])
    assert widths.min() < 30  # where 400 times a proposal's width would fill the photo


@torch.no_grad()
def test_empty_boxes_take_their_places_and_go_last(stock):
    model, config = stock
    model.roi_heads.box_predictor.bbox_pred.bias[0] = 1e4  # the first class leaves the photo
    found = assert_follows(model, config)
    assert 0 not in found["labels"]
    assert len(found["labels"]) < 40


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_is_dropped(stock, usual, value):
    model, config = stock

    def spoil_a_row(_layer, _inputs, deltas):
        return torch.where((deltas[:, :1] > 0) & (torch.arange(20) == 17), value, deltas)

    model.proposal_generator.rpn_head.anchor_deltas.bias.data[0] = value
    model.roi_heads.box_predictor.bbox_pred.register_forward_hook(spoil_a_row)
    assert_differ(assert_follows(model, config), usual)


def test_an_infinite_objectness_is_dropped(stock, usual):
    model, config = stock
    layer = model.proposal_generator.rpn_head.objectness_logits
    layer.register_forward_hook(lambda _l, _i, logits: torch.where(logits > 3, np.inf, logits))
    assert_differ(assert_follows(model, config), usual)


def settings(**changes):
    fields = {"framework": "detectron2", "resize": "pillow", "channel_order": "BGR"} | changes
    return Settings(800, 1333, None, 1, [0, 0, 0], [1 / 255] * 3, **fields)


def test_new_sizes():
    sizes = np.random.default_rng(0).integers(40, 2500, (3000, 2)).tolist()
    halves = [(side, 2 * side) for side in range(100, 1100)]  # which become 666.5 by 1333
    for size in sizes + halves + [size[::-1] for size in halves]:
        assert settings().resized(*size) == ResizeShortestEdge.get_output_shape(*size, 800, 1333)


@pytest.mark.parametrize("photo", [WIDE, np.tile(SQUARE, (3, 2, 1)), TALL[:9, :5]], ids=len)
def test_the_pixels_are_the_same(photo):
    flipped = np.ascontiguousarray(photo[..., ::-1])
    expected = ResizeShortestEdge(800, 1333).get_transform(flipped).apply_image(flipped)
    found = prepare(settings(), [photo], np.float32)["images"][0]
    assert_array_equal(found, expected.transpose(2, 0, 1))


def test_masks_of_thin_empty_and_outlying_boxes():
    boxes = [
        [3.3, 4.1, 60.9, 70.2],
        [10, 10, 10.4, 60],
        [5, 5, 5, 40],
        [70, 50, 99, 99],
        [0, 0, 80, 80],
    ]
    boxes, masks = torch.tensor(boxes), torch.rand(5, 1, 28, 28)
    rows = {
        "boxes": boxes,
        "scores": torch.ones(5),
        "labels": torch.arange(5),
        "masks": masks[:, 0],
    }
    rows = {name: values.numpy().copy() for name, values in rows.items()}
    found = finish(settings(), rows | {"boxes": rows["boxes"] * 10}, (80, 80))
    stock = Instances((800, 800), pred_boxes=Boxes(boxes * 10), pred_masks=masks)
    expected = detector_postprocess(stock, 80, 80)
    assert found["labels"].tolist() == [0, 1, 3, 4]
    assert_allclose(found["boxes"], expected.pred_boxes.tensor, atol=1e-4)
    assert_array_equal(found["masks"], expected.pred_masks)
