"""The logic of torchvision's that the graph and `Detector` do in their own way."""

from typing import Any

from torch.utils._pytree import tree_leaves
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

import roideploy.nn
from roideploy_export._detectors.adapters.overrides import Sealed, replaced_logic
from roideploy_export._torch.borrow import borrowed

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


def passes_on(part: Any, method: str) -> bool:
    """Whether that method returns the image or the detections, and does not look at them.

    torchgeo and icevision turn off the transform's steps so, and DeepLabCut returns the losses too.
    """
    sealed = Sealed()
    arguments: dict[str, list[object]] = {
        "normalize": [sealed],
        "resize": [sealed, None],
        "eager_outputs": [{}, sealed],
    }
    if method not in arguments:
        return False
    with borrowed(part):
        try:
            returned = getattr(part, method)(*arguments[method])
        except Exception:
            return False
    return [leaf for leaf in tree_leaves(returned) if leaf is not None] == [sealed]


def overrides(model: Any, given_boxes: bool) -> list[str]:
    if not isinstance(model.transform, GeneralizedRCNNTransform):
        raise ValueError(
            f"the detector's transform is a {type(model.transform).__name__}, "
            "but must be torchvision's own"
        )
    found: list[str] = []
    for path, (stock, methods) in _REWRITTEN.items():
        part = model
        if path != "model":
            for name in path.split("."):
                part = getattr(part, name, None)
        if stock is MultiScaleRoIAlign and isinstance(part, roideploy.nn.MultiScaleRoIAlign):
            stock = roideploy.nn.MultiScaleRoIAlign
        if part is not None and not (given_boxes and path.startswith("rpn")):
            at_work = [method for method in methods if not passes_on(part, method)]
            found += replaced_logic(path, part, stock, at_work)
    return found
