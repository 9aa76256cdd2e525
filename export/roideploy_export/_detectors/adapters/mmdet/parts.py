"""The parts that are supported, and their logic that the graph and `Detector` do in their way.

The layers, and the heads' `_bbox_forward` and `_mask_forward`, are exported as they are.
"""

from collections.abc import Iterator
from typing import Any

from mmcv import ops
from mmdet.models import (
    DetDataPreprocessor,
    EmbeddingRPNHead,
    HeuristicFusionHead,
    PanopticFPNHead,
    RPNHead,
    TwoStageDetector,
    TwoStagePanopticSegmentor,
)
from mmdet.models.roi_heads import (
    BBoxHead,
    CascadeRoIHead,
    FCNMaskHead,
    HybridTaskCascadeRoIHead,
    MaskIoUHead,
    MaskPointHead,
    MaskScoringRoIHead,
    PointRendRoIHead,
    SCNetRoIHead,
    SparseRoIHead,
    StandardRoIHead,
)
from mmdet.models.task_modules import AnchorGenerator
from torch import nn

from roideploy_export._detectors.adapters import expect_proposal_network
from roideploy_export._detectors.adapters.mmdet.coders import (
    box_kinds,
    convention_of,
    glides,
    gliding_heads,
    mmrotate_classes,
)
from roideploy_export._detectors.adapters.overrides import Part, Stock, replaced_in

_PREDICT = ("predict", "predict_bbox", "predict_mask")
_BY_FEATURES = ("predict_by_feat", "_predict_by_feat_single")
_PROPOSE = ("predict", *_BY_FEATURES, "_bbox_post_process")

_MODEL: Stock = dict.fromkeys(
    (TwoStagePanopticSegmentor, TwoStageDetector),
    ("test_step", "forward", "predict", "add_pred_to_datasample"),
)
_PREPROCESSOR: Stock = {DetDataPreprocessor: ("forward",)}
_ANCHORS: Stock = {AnchorGenerator: ("grid_priors", "single_level_grid_priors")}
_CASCADES = (HybridTaskCascadeRoIHead, SCNetRoIHead, CascadeRoIHead)
_HEADS: Stock = {
    MaskScoringRoIHead: _PREDICT,
    PointRendRoIHead: (*_PREDICT, "_mask_point_forward_test", "_get_fine_grained_point_feats"),
    StandardRoIHead: _PREDICT,
    SparseRoIHead: (*_PREDICT, "_bbox_forward"),
    **dict.fromkeys(_CASCADES, (*_PREDICT, "_refine_roi")),
}
_BOX_HEAD: Stock = {BBoxHead: (*_BY_FEATURES, "regress_by_class")}
_MASK_HEAD: Stock = {FCNMaskHead: _BY_FEATURES}
_MASK_IOU_HEAD: Stock = {MaskIoUHead: ("predict_by_feat",)}
_POINT_HEAD: Stock = {MaskPointHead: ("get_roi_rel_points_test",)}
_LEARNT_PROPOSALS: Stock = {EmbeddingRPNHead: ("predict", "_decode_init_proposals")}
_SEMANTIC_HEAD: Stock = {PanopticFPNHead: ("predict",)}
_FUSION_HEAD: Stock = {HeuristicFusionHead: ("predict", "_predict_single", "_lay_masks")}
_OPERATORS = (
    *(ops.RoIAlign, ops.RoIAlignRotated, ops.SimpleRoIAlign, ops.RoIPool, ops.DeformRoIPool),
    *(ops.DeformConv2d, ops.ModulatedDeformConv2d, ops.SAConv2d),
    *(ops.CARAFE, ops.CARAFENaive, ops.CARAFEPack),
)


def stages(part: Any) -> list[Any]:
    """A cascade has a list of heads where the standard head has one, or none."""
    if part is None:
        return []
    return list(part) if isinstance(part, nn.ModuleList) else [part]


def box_heads(model: Any) -> list[Any]:
    return stages(model.roi_head.bbox_head)


def mask_heads(model: Any) -> list[Any]:
    return stages(getattr(model.roi_head, "mask_head", None))


def is_sparse(model: Any) -> bool:
    return isinstance(getattr(model, "roi_head", None), SparseRoIHead)


def is_panoptic(model: Any) -> bool:
    return isinstance(model, TwoStagePanopticSegmentor)


def pools_rotated_boxes(model: Any) -> bool:
    """In its first box head."""
    extractor = stages(model.roi_head.bbox_roi_extractor)[0]
    return any(isinstance(layer, ops.RoIAlignRotated) for layer in extractor.modules())


def _parts(model: Any, given_boxes: bool) -> Iterator[Part]:
    coders: Stock = dict.fromkeys(box_kinds(), ("decode",))
    rpn: Stock = dict.fromkeys([*mmrotate_classes("OrientedRPNHead"), RPNHead], _PROPOSE)
    yield "the model", model, _MODEL
    yield "data_preprocessor", model.data_preprocessor, _PREPROCESSOR
    gliding: Stock = dict.fromkeys(mmrotate_classes("GVRatioRoIHead"), _PREDICT)
    yield "roi_head", getattr(model, "roi_head", None), {**gliding, **_HEADS}
    if is_sparse(model):
        yield "rpn_head", model.rpn_head, _LEARNT_PROPOSALS
    elif not given_boxes:
        expect_proposal_network(getattr(model, "rpn_head", None))
        yield "rpn_head", model.rpn_head, rpn
        yield "rpn_head.prior_generator", model.rpn_head.prior_generator, _ANCHORS
        yield "rpn_head.bbox_coder", model.rpn_head.bbox_coder, coders
    for head in box_heads(model):
        if glides(head):
            slides: Stock = dict.fromkeys(mmrotate_classes("GVFixCoder"), ("decode",))
            yield "roi_head.bbox_head", head, dict.fromkeys(gliding_heads(), _BY_FEATURES)
            yield "roi_head.bbox_head.fix_coder", head.fix_coder, slides
        else:
            yield "roi_head.bbox_head", head, _BOX_HEAD
        yield "roi_head.bbox_head.bbox_coder", head.bbox_coder, coders
    for head in mask_heads(model):
        yield "roi_head.mask_head", head, _MASK_HEAD
    if isinstance(model.roi_head, MaskScoringRoIHead):
        yield "roi_head.mask_iou_head", model.roi_head.mask_iou_head, _MASK_IOU_HEAD
    if isinstance(model.roi_head, PointRendRoIHead):
        yield "roi_head.point_head", model.roi_head.point_head, _POINT_HEAD
    if is_panoptic(model):
        yield "semantic_head", getattr(model, "semantic_head", None), _SEMANTIC_HEAD
        yield "panoptic_fusion_head", getattr(model, "panoptic_fusion_head", None), _FUSION_HEAD


def overrides(model: Any, given_boxes: bool) -> list[str]:
    """It also refuses the parts and the compiled operators that are not supported."""
    found = replaced_in(_parts(model, given_boxes), ["mmdet", "mmrotate"])
    for path, layer in model.named_modules():
        is_compiled = any(kind.__module__.startswith("mmcv.ops.") for kind in type(layer).__mro__)
        is_left_out = given_boxes and path.startswith("rpn_head.")
        if is_compiled and not (is_left_out or isinstance(layer, _OPERATORS)):
            raise ValueError(f"{path} is mmcv's {type(layer).__name__}, which is not supported")
    if any(glides(head) and head.predict_box_type != "rbox" for head in box_heads(model)):
        raise ValueError(
            "quadrilaterals are not supported. For rotated boxes from the same weights, add "
            "model.roi_head.bbox_head.predict_box_type=rbox "
            "model.test_cfg.rcnn.nms.type=nms_rotated"
        )
    selects_proposals = not (given_boxes or is_sparse(model))
    if model.roi_head.test_cfg is None or (selects_proposals and not model.rpn_head.test_cfg):
        raise ValueError("the model's test_cfg lacks rpn or rcnn, so it selects no detections")
    if not all(head.with_cls and head.with_reg for head in box_heads(model)):
        raise ValueError("a bbox_head without with_cls or with_reg is not supported")
    if mask_heads(model) and convention_of(box_heads(model)[-1]) != "xyxy":
        raise ValueError("a mask_head on rotated boxes is not supported")
    return found
