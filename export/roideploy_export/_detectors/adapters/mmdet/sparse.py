"""Sparse R-CNN and QueryInst, whose proposals are learnt, and which have no NMS."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from roideploy_export._detectors.adapters.counts import expect_limit
from roideploy_export._detectors.adapters.hooks import Arguments, Hook
from roideploy_export._detectors.adapters.recorder import Recorder
from roideploy_export._detectors.class_masks import of_label
from roideploy_export._detectors.description import LearntProposals
from roideploy_export._graph.selection import ANY_NUMBER, Selection
from roideploy_export._torch.request import Request


def expect_request(request: Request) -> None:
    limits = request.limits
    asked = {
        "given-boxes": request.given_boxes or None,
        "proposals": limits.proposals,
        "nms-threshold": limits.nms_threshold,
        "nms-across-classes": request.nms_across_classes or None,
        "score-threshold": limits.score_threshold or None,
    }
    if option := next((name for name, value in asked.items() if value is not None), None):
        raise ValueError(
            "the model takes the best scores of its learnt proposals, with no threshold or NMS: "
            f"leave out --{option}. Detector and detect take a score threshold"
        )


def proposals(rpn: Any) -> LearntProposals:
    return LearntProposals(
        boxes=lambda: bbox_cxcywh_to_xyxy(rpn.init_proposal_bboxes.weight),
        states=lambda: rpn.init_proposal_features.weight,
    )


def selection(model: Any) -> Selection:
    """No overlap is above 1."""
    count = expect_limit(model.roi_head.test_cfg.get("max_per_img"), "test_cfg.rcnn.max_per_img")
    if model.roi_head.with_mask and count != model.rpn_head.num_proposals:
        raise ValueError(
            f"mmdetection's QueryInst needs a detection for each of its "
            f"{model.rpn_head.num_proposals} proposals, and not {count}: leave out --detections"
        )
    if count > (most := model.rpn_head.num_proposals * model.roi_head.bbox_head[-1].num_classes):
        raise ValueError(f"the model's proposals and classes give {most} detections, not {count}")
    return Selection(ANY_NUMBER, ANY_NUMBER, iou_threshold=1.0, max_output=count)


def run_stage(
    roi_head: Any, stage: int, maps: list[Tensor], rois: Tensor, states: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The head for masks reads the last states as they are after their attention to each other."""
    extractor = roi_head.bbox_roi_extractor[stage]
    pooled = extractor(maps[: extractor.num_inputs], rois)
    logits, deltas, states, attended = roi_head.bbox_head[stage](pooled, states)
    states = attended if stage == roi_head.num_stages - 1 else states
    return logits.flatten(0, 1), deltas.reshape(-1, 1, 4), states.flatten(0, 1)


def class_scores(head: Any, all_logits: Sequence[Tensor]) -> Tensor:
    logits = all_logits[-1]
    return logits.sigmoid() if head.loss_cls.use_sigmoid else logits.softmax(2)[..., :-1]


def masks(
    roi_head: Any, maps: list[Tensor], rois: Tensor, labels: Tensor, states: Tensor
) -> Tensor:
    stage = roi_head.num_stages - 1
    results = functools.partial(roi_head._mask_forward, stage, tuple(maps), rois, states)
    return of_label(lambda: results()["mask_preds"], labels).sigmoid()


def hooks(roi_head: Any, recorder: Recorder) -> Sequence[Hook]:
    last = roi_head.num_stages - 1

    def box_head(stage: int, _arguments: Arguments, result: Any) -> Any:
        logits, deltas, states, attended = result
        own = logits.flatten(0, 1) if stage == last else None
        if (given := recorder.box_head(own, deltas.reshape(-1, 1, 4))) is not None:
            logits = given.view_as(logits)
        if stage < last:
            states = recorder.states(states.flatten(0, 1)).view_as(states)
        elif roi_head.with_mask:
            attended = recorder.states(attended.flatten(0, 1)).view_as(attended)
        return logits, deltas, states, attended

    heads = enumerate(roi_head.bbox_head)
    return [Hook(head, "forward", functools.partial(box_head, stage)) for stage, head in heads]


def best_first(found: Any) -> Any:
    """The framework leaves its detections in no order. It keeps the proposals in theirs."""
    order = found.scores.argsort(descending=True, stable=True)
    for name in {"bboxes", "scores", "labels", "topk_inds"} & set(found.keys()):
        found[name] = found[name][order]
    return found


def for_masks(own: Any, chosen: Any, classes: int) -> InstanceData:
    """Gives each chosen detection the state of the proposal that is nearest to it."""
    if torch.equal(own.bboxes, chosen.bboxes) and torch.equal(own.labels, chosen.labels):
        sources = own.topk_inds // classes
    else:
        sources = (chosen.bboxes[:, None] - own.proposals).abs().sum(2).argmin(1)
    chosen.proposals, chosen.attn_feats = chosen.bboxes.clone(), own.attn_feats[sources]
    chosen.topk_inds = torch.arange(len(sources)).to(sources) * classes + chosen.labels
    return chosen
