"""The logic of torchvision's that the graph and `Detector` do in their own way."""

from typing import Any

from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

import roideploy.nn
from roideploy_export._detectors.adapters.overrides import replaced_logic

_TRANSFORM = ("forward", "normalize", "resize", "batch_images", "max_by_axis", "postprocess")
_REWRITTEN = {
    "model": (GeneralizedRCNN, ("forward", "eager_outputs")),
    "transform": (GeneralizedRCNNTransform, _TRANSFORM),
    "rpn": (RegionProposalNetwork, ("forward", "filter_proposals", "_get_top_n_idx")),
    "rpn.anchor_generator": (AnchorGenerator, ("forward", "grid_anchors", "set_cell_anchors")),
    "rpn.box_coder": (BoxCoder, ("decode", "decode_single")),
    "roi_heads": (RoIHeads, ("forward", "postprocess_detections")),
    "roi_heads.box_coder": (BoxCoder, ("decode", "decode_single")),
    "roi_heads.box_roi_pool": (MultiScaleRoIAlign, ("forward",)),
    "roi_heads.mask_roi_pool": (MultiScaleRoIAlign, ("forward",)),
    "roi_heads.keypoint_roi_pool": (MultiScaleRoIAlign, ("forward",)),
}


def overrides(model: Any, given_boxes: bool) -> list[str]:
    if not isinstance(model.transform, GeneralizedRCNNTransform):
        raise ValueError(
            f"the detector's transform is a {type(model.transform).__name__}, "
            "but must be torchvision's own"
        )
    found: list[str] = []
    for path, (stock, methods) in _REWRITTEN.items():
        part = model
        for name in path.split(".") if path != "model" else ():
            part = getattr(part, name, None)
        if stock is MultiScaleRoIAlign and isinstance(part, roideploy.nn.MultiScaleRoIAlign):
            stock = roideploy.nn.MultiScaleRoIAlign
        if part is not None and not (given_boxes and path.startswith("rpn")):
            found += replaced_logic(path, part, stock, methods)
    return found
