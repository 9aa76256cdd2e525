"""Calls each kind of RoI head's layers, as its own `predict` does."""

import functools
from collections.abc import Sequence
from typing import Any

from mmdet.models.roi_heads import (
    CascadeRoIHead,
    HybridTaskCascadeRoIHead,
    MaskScoringRoIHead,
    PointRendRoIHead,
    SCNetRoIHead,
    SparseRoIHead,
)
from torch import Tensor

from roideploy_export._detectors.adapters.mmdet import gliding, point_rend, sparse
from roideploy_export._detectors.adapters.mmdet.coders import glides
from roideploy_export._detectors.class_masks import of_label
from roideploy_export._detectors.description import Branch
from roideploy_export._detectors.padded import by_class


def mean(tensors: Sequence[Tensor]) -> Tensor:
    first, *others = tensors
    return sum(others, first) / len(tensors) if others else first


def context_heads(roi_head: Any) -> dict[str, Any]:
    """Those that sum up the whole image, by the name of the argument that takes their map."""
    if not isinstance(roi_head, HybridTaskCascadeRoIHead | SCNetRoIHead):
        return {}
    heads = {f"{n}_feat": getattr(roi_head, f"{n}_head", None) for n in ("semantic", "glbctx")}
    return {name: head for name, head in heads.items() if head is not None}


def context(roi_head: Any, maps: list[Tensor]) -> list[Tensor]:
    return [head(tuple(maps))[1] for head in context_heads(roi_head).values()]


def _arguments(roi_head: Any, maps: list[Tensor]) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    """The pyramid, and the context by name."""
    names = context_heads(roi_head)
    levels = len(maps) - len(names)
    return tuple(maps[:levels]), dict(zip(names, maps[levels:], strict=True))


def box_results(roi_head: Any, stage: int, maps: list[Tensor], rois: Tensor) -> dict[str, Tensor]:
    pyramid, named = _arguments(roi_head, maps)
    stages = [stage] if isinstance(roi_head, CascadeRoIHead) else []
    results: dict[str, Tensor] = roi_head._bbox_forward(*stages, pyramid, rois, **named)
    return results


def deltas_of(head: Any, results: dict[str, Tensor]) -> Tensor:
    if glides(head):
        return gliding.deltas_of(head, results)
    return by_class(results["bbox_pred"], head.bbox_coder.encode_size)


def mask_branch(roi_head: Any) -> Branch:
    if isinstance(roi_head, MaskScoringRoIHead):
        return Branch("masks", functools.partial(_masks_and_overlaps, roi_head), rescores=True)
    if isinstance(roi_head, PointRendRoIHead):
        return Branch("masks", functools.partial(point_rend.masks, roi_head), chooses_points=True)
    if isinstance(roi_head, SparseRoIHead):
        return Branch("masks", functools.partial(sparse.masks, roi_head))
    return Branch("masks", functools.partial(masks, roi_head))


def _masks_and_overlaps(
    roi_head: Any, maps: list[Tensor], rois: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The latter estimate each mask's IoU with its object."""
    results: dict[str, Tensor] = {}

    def every_class() -> Tensor:
        results.update(roi_head._mask_forward(tuple(maps), rois))
        return results["mask_preds"]

    logits = of_label(every_class, labels)
    overlaps = roi_head.mask_iou_head(results["mask_feats"], logits)
    return logits.sigmoid(), overlaps.gather(1, labels.long()[:, None])[:, 0]


@functools.singledispatch
def masks(roi_head: Any, maps: list[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
    """Probabilities [R,H,W]."""
    return _own_masks(roi_head, labels, tuple(maps), rois)


def _own_masks(roi_head: Any, labels: Tensor, *arguments: Any, **named: Tensor) -> Tensor:
    logits = of_label(lambda: roi_head._mask_forward(*arguments, **named)["mask_preds"], labels)
    return logits.sigmoid()


@masks.register
def _of_cascade(
    roi_head: CascadeRoIHead, maps: list[Tensor], rois: Tensor, labels: Tensor
) -> Tensor:
    stages = range(roi_head.num_stages)
    return mean([_own_masks(roi_head, labels, stage, tuple(maps), rois) for stage in stages])


@masks.register
def _of_hybrid_cascade(
    roi_head: HybridTaskCascadeRoIHead, maps: list[Tensor], rois: Tensor, labels: Tensor
) -> Tensor:
    """One call runs every stage. Which of their masks it returns depends on the release."""
    pyramid, named = _arguments(roi_head, maps)
    returned: list[Tensor] = []

    def last_stage() -> Tensor:
        results = roi_head._mask_forward(-1, pyramid, rois, training=False, **named)
        returned.extend(results["mask_preds"])
        return returned.pop()

    last = of_label(last_stage, labels)
    earlier = [of_label(channels.clone, labels) for channels in returned]
    return mean([logits.sigmoid() for logits in (*earlier, last)])


@masks.register
def _of_scnet(roi_head: SCNetRoIHead, maps: list[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
    pyramid, named = _arguments(roi_head, maps)
    relayed = roi_head.feat_relay_head(box_results(roi_head, -1, maps, rois)["relayed_feat"])
    return _own_masks(roi_head, labels, pyramid, rois, relayed_feat=relayed, **named)
