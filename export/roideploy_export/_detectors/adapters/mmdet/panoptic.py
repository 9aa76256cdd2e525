"""Panoptic FPN's semantic head, and its merging of segments."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.evaluation.functional import INSTANCE_OFFSET

from roideploy._detector.settings import Panoptic
from roideploy_export._detectors.adapters.hooks import Arguments, Hook
from roideploy_export._detectors.adapters.recorder import Recorder, segmented
from roideploy_export._detectors.reference import Segmented


def merging_rules(model: Any) -> Panoptic:
    fusion = model.panoptic_fusion_head
    if model.roi_head.test_cfg.get("mask_thr_binary", 0.5) < 0:
        raise ValueError("a panoptic model needs masks of booleans: give mask_thr_binary from 0 up")
    return Panoptic(
        things=int(fusion.num_things_classes),
        stuff=int(fusion.num_stuff_classes),
        min_score=0.0,
        max_overlap=float(fusion.test_cfg.mask_overlap),
        min_stuff_area=float(fusion.test_cfg.stuff_area_limit),
    )


def hooks(model: Any, recorder: Recorder, images: list[tuple[Any, Segmented]]) -> Sequence[Hook]:
    """They add each image's instances, which the model does not return, and its segments."""
    fusion = model.panoptic_fusion_head

    def merged(arguments: Arguments, results: Any) -> None:
        for instances, logits, result in zip(*arguments[:2], results, strict=True):
            ids = result.sem_seg[0]
            labels = torch.where(ids == fusion.num_classes, -1, ids % INSTANCE_OFFSET)
            images.append((instances, segmented(logits, ids, labels)))

    return [
        Hook(model.semantic_head.conv_logits, "forward", lambda _, out: recorder.semantic(out)),
        Hook(fusion, "predict", merged),
    ]
