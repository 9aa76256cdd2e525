"""Reads a GeneralizedRCNN into a description."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from detectron2.modeling import GeneralizedRCNN, PanopticFPN
from detectron2.modeling.roi_heads import Res5ROIHeads
from torch import Tensor, nn

from roideploy._detector.settings import Panoptic
from roideploy_export._detectors.adapters.counts import expect_limit
from roideploy_export._detectors.adapters.detectron2 import backbone_input, point_rend
from roideploy_export._detectors.adapters.detectron2.boxes import (
    is_rotated,
    kind_of,
    rois_from_graph,
    to_graph,
)
from roideploy_export._detectors.adapters.detectron2.parts import predictors
from roideploy_export._detectors.adapters.detectron2.pipeline import Pipeline, settings_of
from roideploy_export._detectors.anchors import GridAnchors
from roideploy_export._detectors.class_masks import of_label
from roideploy_export._detectors.description import (
    BoxHead,
    Branch,
    Description,
    ProposalNetwork,
)
from roideploy_export._detectors.padded import by_class
from roideploy_export._detectors.points import Mark
from roideploy_export._graph.selection import ANY_NUMBER, Selection, Threshold
from roideploy_export._torch.layers.detectron2 import pool_rois

TESTING = False  # the RPN keeps each count by whether it trains


def used_maps(model: Any, given_boxes: bool) -> list[str]:
    """The names of those of the backbone's that anything reads, the RPN's first."""
    heads = model.roi_heads
    lists = ("in_features", "box_in_features", "mask_in_features", "keypoint_in_features")
    names = [name for attribute in lists for name in getattr(heads, attribute, ())]
    if isinstance(model, PanopticFPN):
        names += model.sem_seg_head.in_features
    first = () if given_boxes else model.proposal_generator.in_features
    return list(dict.fromkeys([*first, *names]))


def _proposal_network(rpn: Any) -> ProposalNetwork:
    generator, levels = rpn.anchor_generator, len(rpn.in_features)
    strides = [(float(stride), float(stride)) for stride in generator.strides]
    return ProposalNetwork(
        head=lambda maps: rpn.rpn_head(maps[:levels]),
        anchors=GridAnchors(
            [*map(to_graph, generator.cell_anchors)], strides, float(generator.offset)
        ),
        top_k=int(rpn.pre_nms_topk[TESTING]),
        score=lambda logits: logits,
        kind=kind_of(rpn.box2box_transform),
        selection=Selection(
            min_score=ANY_NUMBER,
            min_side=Threshold(float(rpn.min_box_size)),
            iou_threshold=float(rpn.nms_thresh),
            max_output=int(rpn.post_nms_topk[TESTING]),
            finite_only=True,
        ),
    )


def _pool(model: Any, names: list[str], purpose: str, maps: list[Tensor], rois: Tensor) -> Tensor:
    """The features that the head for boxes, masks or keypoints gets. `names` are the maps'."""
    heads = model.roi_heads
    is_c4 = isinstance(heads, Res5ROIHeads)
    pooler = heads.pooler if is_c4 else getattr(heads, f"{purpose}_pooler")
    features = heads.in_features if is_c4 else getattr(heads, f"{purpose}_in_features")
    levels = [maps[names.index(name)] for name in features]
    pooled = pool_rois(pooler, levels, rois_from_graph(rois))
    return heads.res5(pooled) if is_c4 else pooled


def _box_heads(model: Any, names: list[str]) -> list[BoxHead]:
    def stage(layer: Any, predictor: Any) -> BoxHead:
        def predict(maps: list[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
            logits, deltas = predictor(layer(_pool(model, names, "box", maps, rois)))
            return logits, by_class(deltas, len(predictor.box2box_transform.weights))

        return BoxHead(predict, kind_of(predictor.box2box_transform))

    layers = getattr(model.roi_heads, "box_head", lambda features: features.mean([2, 3]))
    stages = layers if isinstance(layers, nn.ModuleList) else [layers]
    return [stage(*parts) for parts in zip(stages, predictors(model), strict=True)]


def _branches(model: Any, names: list[str]) -> list[Branch]:
    heads = model.roi_heads

    def masks(maps: list[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
        pooled = _pool(model, names, "mask", maps, rois)
        return of_label(lambda: heads.mask_head.layers(pooled), labels).sigmoid()

    def keypoints(maps: list[Tensor], rois: Tensor, _labels: Tensor) -> Tensor:
        heatmaps: Tensor = heads.keypoint_head.layers(_pool(model, names, "keypoint", maps, rois))
        return heatmaps

    def by_points(maps: list[Tensor], rois: Tensor, labels: Tensor, mark: Mark) -> Tensor:
        named = dict(zip(names, maps, strict=True))
        return point_rend.masks(heads.mask_head, named, rois, labels, mark)

    branches = [Branch("masks", masks)] if heads.mask_on else []
    if point_rend.is_used(heads):
        branches = [Branch("masks", by_points, chooses_points=True)]
    if getattr(heads, "keypoint_on", False):
        branches.append(Branch("keypoint_heatmaps", keypoints))
    return branches


def _class_scores(stages: Sequence[Any]) -> Callable[[Sequence[Tensor]], Tensor]:
    """The mean of each stage's own."""

    def class_scores(all_logits: Sequence[Tensor]) -> Tensor:
        first, *others = (
            logits.sigmoid() if getattr(predictor, "use_sigmoid_ce", False) else logits.softmax(2)
            for predictor, logits in zip(stages, all_logits, strict=False)
        )
        mean = sum(others, first) * (1 / len(all_logits)) if others else first
        return mean[..., :-1]

    return class_scores


def merging_rules(model: Any) -> Panoptic | None:
    if not isinstance(model, PanopticFPN):
        return None
    if not model.roi_heads.mask_on:
        raise ValueError("a PanopticFPN needs masks to merge: set MODEL.MASK_ON")
    return Panoptic(
        things=int(predictors(model)[-1].num_classes),
        stuff=int(model.sem_seg_head.predictor.out_channels) - 1,
        min_score=float(model.combine_instances_score_thresh),
        max_overlap=float(model.combine_overlap_thresh),
        min_stuff_area=float(model.combine_stuff_area_thresh),
    )


def describe(
    model: Any, pipeline: Pipeline, given_boxes: bool, class_names: Sequence[str] | None
) -> Description:
    names, last = used_maps(model, given_boxes), predictors(model)[-1]
    is_stock = type(model) in (GeneralizedRCNN, PanopticFPN)
    key = None if is_stock else backbone_input.key_of_images(model)

    def backbone(images: Tensor) -> list[Tensor]:
        maps = model.backbone(images if key is None else {key: images})
        return [maps[name] for name in names]

    def semantic_head(maps: list[Tensor]) -> Tensor:
        logits: Tensor = model.sem_seg_head.layers(dict(zip(names, maps, strict=True)))
        return logits

    return Description(
        settings=dataclasses.replace(
            settings_of(model, pipeline),
            class_names=class_names,
            box_convention="degrees" if is_rotated(last.box2box_transform) else "xyxy",
            panoptic=merging_rules(model),
        ),
        module=model,
        backbone=backbone,
        proposal_network=None if given_boxes else _proposal_network(model.proposal_generator),
        box_heads=_box_heads(model, names),
        label_scores=_class_scores(predictors(model)),
        selection=Selection(
            min_score=Threshold(float(last.test_score_thresh)),
            min_side=ANY_NUMBER,
            iou_threshold=float(last.test_nms_thresh),
            max_output=expect_limit(last.test_topk_per_image, "TEST.DETECTIONS_PER_IMAGE"),
            finite_only=True,
        ),
        branches=_branches(model, names),
        semantic_head=semantic_head if isinstance(model, PanopticFPN) else None,
    )
