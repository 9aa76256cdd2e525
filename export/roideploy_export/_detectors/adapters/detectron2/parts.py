"""The parts that are supported, and their logic that the graph and `Detector` do in their way."""

from collections.abc import Iterator
from typing import Any

from detectron2.modeling import GeneralizedRCNN, PanopticFPN
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator, RotatedAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform, Box2BoxTransformRotated
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.proposal_generator.rrpn import RRPN
from detectron2.modeling.roi_heads import (
    BaseKeypointRCNNHead,
    BaseMaskRCNNHead,
    FastRCNNOutputLayers,
    Res5ROIHeads,
    StandardROIHeads,
)
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.modeling.roi_heads.rotated_fast_rcnn import RotatedFastRCNNOutputLayers, RROIHeads
from torch import nn

from roideploy_export._detectors.adapters import expect_proposal_network
from roideploy_export._detectors.adapters.detectron2 import backbone_input, point_rend
from roideploy_export._detectors.adapters.overrides import Part, Stock, replaced_in

_ANY_HEADS = ("forward", "forward_with_given_boxes")
_STANDARD = (*_ANY_HEADS, "_forward_box", "_forward_mask", "_forward_keypoint")

_MODEL: Stock = dict.fromkeys(
    (PanopticFPN, GeneralizedRCNN), ("forward", "inference", "preprocess_image", "_postprocess")
)
_POINT_REND = (
    "forward",
    "_roi_pooler",
    "_point_pooler",
    "_get_point_logits",
    "_subdivision_inference",
)
_RPN: Stock = dict.fromkeys((RRPN, RPN), ("forward", "predict_proposals", "_decode_proposals"))
_ANCHORS: Stock = dict.fromkeys(
    (DefaultAnchorGenerator, RotatedAnchorGenerator), ("forward", "_grid_anchors")
)
_CODER: Stock = dict.fromkeys((Box2BoxTransform, Box2BoxTransformRotated), ("apply_deltas",))
_HEADS: Stock = {
    CascadeROIHeads: (*_STANDARD, "_run_stage", "_create_proposals_from_boxes"),
    RROIHeads: _STANDARD,
    StandardROIHeads: _STANDARD,
    Res5ROIHeads: (*_ANY_HEADS, "_shared_roi_transform"),
}
_PREDICTOR: Stock = dict.fromkeys(
    (RotatedFastRCNNOutputLayers, FastRCNNOutputLayers),
    ("inference", "predict_boxes", "predict_probs"),
)
_POOLER: Stock = {ROIPooler: ("forward",)}
# Each is checked if the heads have it.
_HEAD_PARTS: dict[str, Stock] = {
    "mask_head": {BaseMaskRCNNHead: ("forward",)},
    "keypoint_head": {BaseKeypointRCNNHead: ("forward",)},
    **dict.fromkeys(("pooler", "box_pooler", "mask_pooler", "keypoint_pooler"), _POOLER),
}


def predictors(model: Any) -> list[Any]:
    """One for each stage."""
    predictor = model.roi_heads.box_predictor
    return list(predictor) if isinstance(predictor, nn.ModuleList) else [predictor]


def _parts(model: Any, given_boxes: bool) -> Iterator[Part]:
    yield "the model", model, _MODEL
    rpn, heads = model.proposal_generator, model.roi_heads
    if not given_boxes:
        expect_proposal_network(rpn)
        yield "proposal_generator", rpn, _RPN
        yield "proposal_generator.anchor_generator", rpn.anchor_generator, _ANCHORS
        yield "proposal_generator.box2box_transform", rpn.box2box_transform, _CODER
    yield "roi_heads", heads, _HEADS
    for predictor in predictors(model):
        yield "roi_heads.box_predictor", predictor, _PREDICTOR
        yield "roi_heads.box_predictor.box2box_transform", predictor.box2box_transform, _CODER
    parts = dict(_HEAD_PARTS)
    if point_rend.is_used(heads):
        if not heads.mask_head.mask_point_on:
            raise ValueError("detectron2 cannot run a PointRendMaskHead without POINT_HEAD_ON")
        del parts["mask_pooler"]
        parts["mask_head"] = dict.fromkeys(point_rend.head_classes(), _POINT_REND)
    for name, stock in parts.items():
        if hasattr(heads, name):
            yield f"roi_heads.{name}", getattr(heads, name), stock
    if isinstance(model, PanopticFPN):
        yield "sem_seg_head", model.sem_seg_head, {SemSegFPNHead: ("forward",)}


def overrides(model: Any, given_boxes: bool) -> list[str]:
    """It also refuses the parts that are not supported."""
    found = replaced_in(_parts(model, given_boxes), ["detectron2"])
    own = {f"{type(model).__name__}.{method}" for method in backbone_input.METHODS}
    if own.isdisjoint(found) or backbone_input.key_of_images(model) is None:
        return found
    return [name for name in found if name not in own]  # which only call the backbone differently
