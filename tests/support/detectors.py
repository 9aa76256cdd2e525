"""Stock R-CNNs with seeded weights that do produce detections, and real photos for them."""

import itertools

import numpy as np
import skimage.data
import torch
import torchvision
from numpy.testing import assert_allclose
from torch import nn
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

from support.seeding import seeding

WIDE, SQUARE = skimage.data.coffee(), skimage.data.astronaut()
TALL = np.ascontiguousarray(skimage.data.chelsea()[:, 120:290])
PHOTOS = {"wide": WIDE, "tall": TALL, "square": SQUARE}


def to_tensor(photo):
    return torch.tensor(photo).permute(2, 0, 1) / 255


def stock_detections(model, *photos):
    with torch.no_grad():
        return [
            {k: v.numpy() for k, v in found.items()} for found in model([*map(to_tensor, photos)])
        ]


def seed_weights(model, photo=WIDE):
    rpn, predictor = model.rpn.head, model.roi_heads.box_predictor
    spreads = {rpn.cls_logits: 1.5, rpn.bbox_pred: 0.2, predictor.cls_score: 2.0}
    with seeding(model, spreads):
        stock_detections(model.eval(), photo)
    return model


def named(name, **options):
    torch.manual_seed(0)
    return seed_weights(
        torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    )


def _thin_resnet(widths):
    """One residual block for each level."""
    stem = [nn.Conv2d(3, 16, 7, 2, 3), FrozenBatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers = {"stem": nn.Sequential(*stem)}
    for n, (before, after) in enumerate(itertools.pairwise([16, *widths]), 1):
        shortcut = nn.Conv2d(before, after, 1, 2) if n > 1 else None
        layers[f"layer{n}"] = torchvision.models.resnet.BasicBlock(
            before, after, min(n, 2), shortcut, norm_layer=FrozenBatchNorm2d
        )
    return nn.ModuleDict(layers)


def small(kind, thin=False, **options):
    """A user's own instance: another backbone, class count, anchors and thresholds.

    A `thin` one exports in a fraction of the time.
    """
    torch.manual_seed(0)
    widths = [16, 24, 32, 48] if thin else [64, 128, 256, 512]
    resnet = (
        _thin_resnet(widths) if thin else torchvision.models.resnet18(norm_layer=FrozenBatchNorm2d)
    )
    layers = {f"layer{n + 1}": str(n) for n in range(4)}
    backbone = detection.backbone_utils.BackboneWithFPN(resnet, layers, widths, 32)
    anchors = detection.anchor_utils.AnchorGenerator(
        ((24,), (48,), (96,), (160,), (256,)), ((0.6, 1.5),) * 5
    )
    options = {
        "min_size": 256,
        "max_size": 400,
        "rpn_anchor_generator": anchors,
        "rpn_pre_nms_top_n_test": 200,
        "rpn_post_nms_top_n_test": 60,
        "box_score_thresh": 0.55,
        "box_nms_thresh": 0.3,
        "box_detections_per_img": 30,
    } | options
    if kind == "mask":
        options["mask_head"] = detection.mask_rcnn.MaskRCNNHeads(32, (16,), 1)
        options["mask_predictor"] = detection.mask_rcnn.MaskRCNNPredictor(16, 16, 5)
    if kind == "keypoint":
        options["keypoint_head"] = detection.keypoint_rcnn.KeypointRCNNHeads(32, (16,))
        options["keypoint_predictor"] = detection.keypoint_rcnn.KeypointRCNNPredictor(16, 6)
    classes = {
        "faster": detection.FasterRCNN,
        "mask": detection.MaskRCNN,
        "keypoint": detection.KeypointRCNN,
    }
    model = classes[kind](
        backbone, box_predictor=detection.faster_rcnn.FastRCNNPredictor(1024, 5), **options
    )
    return seed_weights(model)


def on_one_map(backbone, **options):
    backbone.out_channels = 16
    model = detection.FasterRCNN(
        backbone,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((48, 96),), ((0.5, 2.0),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 3),
        **{"min_size": 192, "max_size": 320, "rpn_post_nms_top_n_test": 30} | options,
    )
    return model.eval()


def assert_same(found, expected, pixels=0.1, score=1e-3):
    """Every detection has its partner. Two with all but equal scores may come in either order."""
    assert {k: (v.shape, v.dtype) for k, v in found.items()} == {
        k: (v.shape, v.dtype) for k, v in expected.items()
    }
    if not len(expected["boxes"]):
        return
    gaps = np.abs(expected["boxes"][:, None] - found["boxes"]).max(2)
    order = (gaps + 1e6 * (expected["labels"][:, None] != found["labels"])).argmin(1)
    assert sorted(order) == list(range(len(order)))
    assert_allclose(found["scores"], expected["scores"], atol=score, rtol=0)
    found = {name: rows[order] for name, rows in found.items()}
    assert found["labels"].tolist() == expected["labels"].tolist()
    assert_allclose(found["boxes"], expected["boxes"], atol=pixels, rtol=0)
    assert_allclose(found["scores"], expected["scores"], atol=score, rtol=0)
    # A box that rounds to the next pixel moves its mask, and a keypoint can jump between peaks.
    for name, limit in (("masks", 1e-2), ("keypoints", pixels), ("keypoints_scores", 1e-2)):
        if name in expected:
            errors = (
                np.abs(found[name] - expected[name]).reshape(*expected[name].shape[:2], -1).max(2)
            )
            assert np.mean(errors <= limit) >= 0.95, (name, np.sort(errors, None)[-5:])
