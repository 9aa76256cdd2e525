"""Reads a TwoStageDetector into a description."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roideploy_export._detectors.adapters.counts import expect_limit
from roideploy_export._detectors.adapters.mmdet import panoptic, sparse
from roideploy_export._detectors.adapters.mmdet.coders import convention_of, kind_of, kind_of_head
from roideploy_export._detectors.adapters.mmdet.heads import (
    box_results,
    context,
    deltas_of,
    mask_branch,
    mean,
)
from roideploy_export._detectors.adapters.mmdet.parts import (
    box_heads,
    is_panoptic,
    is_sparse,
    mask_heads,
    pools_rotated_boxes,
)
from roideploy_export._detectors.adapters.mmdet.pipeline import Pipeline, settings_of
from roideploy_export._detectors.anchors import GridAnchors
from roideploy_export._detectors.description import (
    BoxHead,
    Description,
    LearntProposals,
    ProposalNetwork,
)
from roideploy_export._graph.selection import ANY_NUMBER, Decay, Selection, Threshold

_NMS_OPTIONS = {"type", "iou_threshold", "iou_thr", "class_agnostic", "split_thr"}
_HARD_OPTIONS = {"score_threshold", "max_num"}
_SPLIT_THRESHOLD = 10000  # the candidates from which mmcv suppresses group by group
_NMS_DEFAULTS = [("offset", 0), ("clockwise", True)]
_SOFT_DEFAULTS = {"method": "linear", "sigma": 0.5, "min_score": 1e-3}


def _selection(
    test: Any, path: str, wanted: Sequence[str], min_score: Threshold, min_side: Threshold
) -> Selection:
    nms: Any = test.get("nms") or {"type": None}
    operator = getattr(nms.get("type"), "__name__", nms.get("type", "nms"))
    if operator not in wanted:
        raise ValueError(
            f"{path}.nms is {operator}, which is not supported: it must be {' or '.join(wanted)}"
        )
    split = int(nms.get("split_thr", _SPLIT_THRESHOLD))
    decay, known = None, _NMS_OPTIONS | _HARD_OPTIONS
    if operator == "soft_nms":
        known = _NMS_OPTIONS | _SOFT_DEFAULTS.keys()
        given = {**_SOFT_DEFAULTS, **nms}
        numbers = float(given["sigma"]), float(given["min_score"])
        decay = Decay(str(given["method"]), *numbers, split)
    if others := [k for k, v in nms.items() if k not in known and (k, v) not in _NMS_DEFAULTS]:
        raise ValueError(f"{path}.nms has {', '.join(others)}, which is not supported")
    if {"iou_thr", "iou_threshold"} <= nms.keys():
        raise ValueError(f"{path}.nms has both iou_thr and iou_threshold: give only the latter")
    if nms.get("score_threshold", 0) > max(min_score.value, 0):
        min_score = Threshold(float(nms["score_threshold"]))
    limits = [count for count in (test.get("max_per_img", -1), nms.get("max_num", -1)) if count > 0]
    return Selection(
        min_score,
        min_side,
        iou_threshold=float(nms.get("iou_threshold", nms.get("iou_thr", 0.3 if decay else None))),
        max_output=expect_limit(min(limits, default=None), f"{path}.max_per_img"),
        across_groups=bool(nms.get("class_agnostic", False)),
        crowd=split,
        decay=decay,
    )


def proposal_selection(model: Any) -> Selection:
    test = model.rpn_head.test_cfg
    side = float(test.get("min_bbox_size", -1))
    return _selection(
        test, "test_cfg.rpn", ["nms"], ANY_NUMBER, Threshold(side) if side >= 0 else ANY_NUMBER
    )


def detection_selection(model: Any) -> Selection:
    if is_sparse(model):
        return sparse.selection(model)
    test, is_upright = model.roi_head.test_cfg, convention_of(box_heads(model)[-1]) == "xyxy"
    wanted = ["nms", "soft_nms"] if is_upright else ["nms_rotated"]
    return _selection(
        test, "test_cfg.rcnn", wanted, Threshold(float(test["score_thr"])), ANY_NUMBER
    )


def objectness(rpn: Any, scores: Sequence[Tensor]) -> list[Tensor]:
    """The first column of a softmax over two is the sigmoid of their difference."""
    return [level if rpn.use_sigmoid_cls else level[:, 0::2] - level[:, 1::2] for level in scores]


def _proposal_network(model: Any) -> ProposalNetwork | LearntProposals:
    rpn = model.rpn_head
    if is_sparse(model):
        return sparse.proposals(rpn)

    def head(maps: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        scores, deltas = rpn(tuple(maps))
        return objectness(rpn, scores), deltas

    strides = [(float(down), float(across)) for across, down in rpn.prior_generator.strides]
    return ProposalNetwork(
        head=head,
        anchors=GridAnchors(rpn.prior_generator.base_anchors, strides),
        top_k=expect_limit(rpn.test_cfg.get("nms_pre"), "test_cfg.rpn.nms_pre"),
        score=torch.sigmoid,
        kind=kind_of(rpn.bbox_coder),
        selection=proposal_selection(model),
    )


def _box_head(model: Any, stage: int, head: Any) -> BoxHead:
    def predict(maps: list[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        results = box_results(model.roi_head, stage, maps, rois)
        return results["cls_score"], deltas_of(head, results)

    kind = kind_of_head(head, is_last=head is box_heads(model)[-1])
    if is_sparse(model):
        return BoxHead(functools.partial(sparse.run_stage, model.roi_head, stage), kind)
    return BoxHead(predict, kind)


def _class_scores(head: Any, all_logits: Sequence[Tensor]) -> Tensor:
    """Of the mean of the stages' logits."""
    logits = mean(all_logits)
    if not head.custom_cls_channels:
        return logits.softmax(2)[..., :-1]
    scores: Tensor = head.loss_cls.get_activation(logits.flatten(0, 1))[:, :-1]
    return scores.reshape(*logits.shape[:2], head.num_classes)


def describe(
    model: Any, pipeline: Pipeline, given_boxes: bool, class_names: Sequence[str] | None
) -> Description:
    heads = box_heads(model)
    # Given boxes stand for proposals, which are upright in some rotated detectors.
    is_upright = given_boxes and not pools_rotated_boxes(model)
    scores = sparse.class_scores if is_sparse(model) else _class_scores

    def semantic_head(maps: list[Tensor]) -> Tensor:
        logits: Tensor = model.semantic_head(tuple(maps))["seg_preds"]
        return logits

    return Description(
        settings=dataclasses.replace(
            settings_of(model, pipeline),
            class_names=class_names,
            box_convention="xyxy" if is_upright else convention_of(heads[-1]),
            panoptic=panoptic.merging_rules(model) if is_panoptic(model) else None,
        ),
        module=model,
        backbone=lambda images: list(model.extract_feat(images)),
        proposal_network=None if given_boxes else _proposal_network(model),
        box_heads=[_box_head(model, stage, head) for stage, head in enumerate(heads)],
        label_scores=functools.partial(scores, heads[-1]),
        selection=detection_selection(model),
        branches=[mask_branch(model.roi_head)] if mask_heads(model) else [],
        context=functools.partial(context, model.roi_head),
        semantic_head=semantic_head if is_panoptic(model) else None,
    )
