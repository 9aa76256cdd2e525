"""A tiny Mask R-CNN, made of torchvision's own parts."""

from typing import Any

from torch import nn
from torchvision.models import detection
from torchvision.ops import MultiScaleRoIAlign


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, stride in ((inputs, 2), (outputs, 1)):
        convolution = nn.Conv2d(channels, outputs, 3, stride, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def build(**options: Any) -> Any:
    """With random weights. `options` go to torchvision's `MaskRCNN`."""
    body = nn.Sequential(_block(3, 12), _block(12, 24), _block(24, 48), _block(48, 64))
    levels = {"1": "0", "2": "1", "3": "2"}
    pooling = {"featmap_names": list(levels.values()), "sampling_ratio": 2, "canonical_scale": 96}
    defaults = {
        "min_size": 128,
        "max_size": 224,
        "rpn_pre_nms_top_n_test": 200,
        "rpn_post_nms_top_n_test": 50,
        "rpn_pre_nms_top_n_train": 300,
        "rpn_post_nms_top_n_train": 100,
        "box_batch_size_per_image": 48,
        "box_detections_per_img": 20,
    }
    return detection.MaskRCNN(
        detection.backbone_utils.BackboneWithFPN(body, levels, [24, 48, 64], 24),
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(
            ((14,), (28,), (56,), (96,)), ((0.75, 1.33),) * 4
        ),
        box_roi_pool=MultiScaleRoIAlign(output_size=7, **pooling),
        box_head=detection.faster_rcnn.TwoMLPHead(24 * 7 * 7, 128),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(128, 4),
        mask_roi_pool=MultiScaleRoIAlign(output_size=14, **pooling),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(24, (24, 24), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(24, 16, 4),
        **defaults | options,
    )
