"""The rules that the zoo's settings or seeded weights do not reach, against mmdetection itself."""

import mmcv
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from frameworks.mmdet.models import MASK_RCNN, assert_follows, narrow_config, predictor, seeded
from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings
from roideploy_export import export
from support.detectors import SQUARE, TALL
from support.frameworks import assert_differ, assert_same_end_to_end, assert_same_on_photos

CASCADE = "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py"
ANCHORS, HEAD = "model.rpn_head.anchor_generator", "model.roi_head.bbox_head"
EXTRACTOR, PIXELS = "model.roi_head.bbox_roi_extractor", "model.data_preprocessor"
PIPELINE, RCNN = "test_dataloader.dataset.pipeline", "model.test_cfg.rcnn"
SEESAW = {"_delete_": True, "type": "SeesawLoss", "num_classes": 5}


def pipeline(*steps, **loading):
    return [{"type": "LoadImageFromFile", **loading}, *steps, {"type": "PackDetInputs"}]


RESIZE = {"type": "Resize", "scale": (470, 300), "keep_ratio": True}
SETTINGS = {
    "scales outermost": {f"{ANCHORS}.scales": [4, 8], f"{ANCHORS}.scale_major": False},
    "anchor offset": {f"{ANCHORS}.center_offset": 0.5},
    "base sizes": {f"{ANCHORS}.base_sizes": [3, 6, 12, 20, 30]},
    "softmax proposals": {"model.rpn_head.loss_cls.use_sigmoid": False},
    "least proposal": {"model.test_cfg.rpn.min_bbox_size": 30},
    "top-k": {"model.test_cfg.rpn.nms_pre": 20},
    "means": {f"{HEAD}.bbox_coder.target_means": [0.1, -0.2, 0.3, 0.05]},
    "centre clamp": {f"{HEAD}.bbox_coder.add_ctr_clamp": True, f"{HEAD}.bbox_coder.ctr_clamp": 2},
    "no clipping": {f"{HEAD}.bbox_coder.clip_border": False},
    "agnostic boxes": {f"{HEAD}.reg_class_agnostic": True},
    "seesaw": {f"{HEAD}.loss_cls": SEESAW},
    "agnostic masks": {"model.roi_head.mask_head.class_agnostic": True},
    "agnostic NMS": {f"{RCNN}.nms.class_agnostic": True, f"{RCNN}.nms.iou_threshold": 0.2},
    "agnostic NMS of a crowd": {
        f"{RCNN}.nms": {"iou_threshold": 0.2, "class_agnostic": True, "split_thr": 9}
    },
    "limit in the NMS": {f"{RCNN}.nms.max_num": 17},
    "mask threshold": {f"{RCNN}.mask_thr_binary": 0.2},
    "masks of bytes": {f"{RCNN}.mask_thr_binary": -1},
    "finest scale": {f"{EXTRACTOR}.finest_scale": 20},
    "unaligned": {f"{EXTRACTOR}.roi_layer.aligned": False},
    "max pooling": {f"{EXTRACTOR}.roi_layer.pool_mode": "max"},
    "BGR": {f"{PIXELS}.bgr_to_rgb": False},
    "padding": {f"{PIXELS}.pad_size_divisor": 64, f"{PIXELS}.pad_value": 1.5},
    "stretched": {PIPELINE: pipeline(RESIZE | {"keep_ratio": False})},
    "Pillow": {PIPELINE: pipeline(RESIZE | {"backend": "pillow"})},
    "floats": {PIPELINE: pipeline(RESIZE, to_float32=True)},
    "steps with no choice": {
        PIPELINE: pipeline(
            {"type": "RandomChoiceResize", "scales": [(400, 260)], "keep_ratio": True},
            {"type": "RandomFlip", "prob": 0.0},
        )
    },
    "floored sizes": {PIPELINE: pipeline(RESIZE | {"type": "FixScaleResize", "scale": (470, 301)})},
    "a factor": {PIPELINE: pipeline({"type": "Resize", "scale_factor": (0.77, 0.61)})},
    "a factor that keeps the ratio": {
        PIPELINE: pipeline({"type": "Resize", "scale_factor": (0.77, 0.61), "keep_ratio": True})
    },
    "Gaussian decay": {f"{RCNN}.nms": {"type": "soft_nms", "method": "gaussian", "sigma": 0.3}},
    "decay in each class": {f"{RCNN}.nms": {"type": "soft_nms", "min_score": 0.99, "split_thr": 9}},
    "no resize": {PIPELINE: pipeline({"type": "Resize", "scale_factor": 1.0})},
    "a border": {PIPELINE: pipeline(RESIZE, {"type": "Pad", "size_divisor": 96})},
    "a float for its pixel": {
        PIPELINE: pipeline(RESIZE, {"type": "Pad", "size_divisor": 32, "pad_val": {"img": 114.0}})
    },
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


def test_a_square_border_and_floored_sizes_in_a_file(tmp_path):
    resize = RESIZE | {"type": "FixScaleResize", "scale": (470, 301)}
    steps = pipeline(resize, {"type": "Pad", "pad_to_square": True, "size_divisor": 8})
    config, path = narrow_config(CASCADE, {PIPELINE: steps}), tmp_path / "model.onnx"
    export(model := seeded(config), None, path, config=config, exporter="torchscript", check=False)
    assert_same_on_photos(path, predictor(model, config))
    assert_same_end_to_end(path, predictor(model, config))


def test_all_those_settings_in_a_file(tmp_path):
    changes = {
        key: value
        for name in SETTINGS
        if "decay" not in name
        for key, value in SETTINGS[name].items()
    }
    # mmdetection itself fails to paste the mask of a box that lies outside the photo.
    del changes[PIPELINE], changes[f"{HEAD}.bbox_coder.clip_border"]
    config = narrow_config(MASK_RCNN, changes)
    model, path = seeded(config), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript", trim=True, check=False)
    assert_same_on_photos(path, predictor(model, config))
    assert_same_end_to_end(path, predictor(model, config))


@torch.no_grad()
@pytest.mark.parametrize("limits_the_centre", [False, True])
def test_a_side_shrinks_at_most_62_times_unless_the_centre_is_clamped(stock, limits_the_centre):
    model, config = stock
    head = model.roi_head.bbox_head
    head.bbox_coder.add_ctr_clamp = limits_the_centre
    head.fc_reg.bias.view(-1, 4)[:, 2] = -5 * 8
    model.roi_head.mask_head = None
    widths = np.diff(assert_follows(model, config)["boxes"][:, ::2])
    assert (widths.max() < 0.2) == limits_the_centre


@torch.no_grad()
def test_empty_boxes_are_kept_with_their_masks(stock):
    model, config = stock
    model.roi_head.bbox_head.fc_reg.bias[0] = -1e4  # the first class leaves the photo
    found = assert_follows(model, config)
    assert (found["boxes"][found["labels"] == 0, 2] == 0).all()
    assert found["masks"][found["labels"] == 0].any()


def test_a_balanced_pyramid_and_attention_on_any_size(tmp_path):
    attention = {"type": "GeneralizedAttention", "num_heads": 2, "attention_type": "1111"}
    plugins = [{"cfg": attention, "stages": (False, False, False, True), "position": "after_conv2"}]
    changes = {"model.backbone.plugins": plugins}
    config = narrow_config("libra_rcnn/libra-faster-rcnn_r50_fpn_1x_coco.py", changes)
    model, path = seeded(config), tmp_path / "model.onnx"
    export(model, None, path, config=config, exporter="torchscript")
    assert_same_on_photos(path, predictor(model, config))


def test_a_cascade_that_hands_on_the_best_classes_boxes_and_pads_to_one_size(tmp_path):
    pad = {"type": "Pad", "size": (480, 512), "pad_val": {"img": (9, 99, 200)}}
    changes = {f"{HEAD}.{n}.reg_class_agnostic": False for n in range(3)}
    config = narrow_config(CASCADE, changes | {PIPELINE: pipeline(RESIZE, pad)})
    model, path = seeded(config), tmp_path / "model.onnx"
    report = export(model, None, path, config=config, exporter="torchscript")
    assert report.inputs["images"] == "float32 [batch, 3, 512, 480]"
    assert_same_on_photos(path, predictor(model, config))
    assert_same_end_to_end(path, predictor(model, config))


@torch.no_grad()
def test_the_check_takes_scores_that_saturate_for_ties(stock, tmp_path):
    model, config = stock
    model.rpn_head.rpn_cls.bias += 16
    report = export(model, None, tmp_path / "model.onnx", config=config, exporter="torchscript")
    assert " 0 excused" not in report.checked["the choice of proposals"]


def test_pictures_with_no_proposals_or_no_detections(tmp_path):
    config = narrow_config(
        MASK_RCNN, {"model.test_cfg.rpn.min_bbox_size": 30, f"{RCNN}.score_thr": 0.9}
    )
    model, path = seeded(config), tmp_path / "model.onnx"
    model.roi_head.bbox_head.fc_cls.bias.data[-1] += 100
    with pytest.warns(UserWarning, match="finds nothing"):
        export(model, None, path, config=config, exporter="torchscript", end_to_end=True)
    assert_same_on_photos(path, predictor(model, config), least=0)


def test_new_sizes_and_their_pixels():
    random = np.random.default_rng(0)
    sizes = [
        *random.integers(1, 512, (60, 2)).tolist(),
        (200, 320),
        (400, 512),
        (256, 512),
        (50, 80),
    ]
    for height, width in sizes:
        scale = (int(random.choice([160, 333])), 100)
        if min(mmcv.rescale_size((width, height), scale)) > 0:
            photo = np.ascontiguousarray(SQUARE[:height, :width])
            own = {"framework": "mmdet", "resize": "opencv"}
            settings = Settings(100, scale[0], None, 1, [0] * 3, [1 / 255] * 3, **own)
            found = prepare(settings, [photo], np.float32)["images"][0]
            assert_array_equal(found, mmcv.imrescale(photo, scale).transpose(2, 0, 1))
