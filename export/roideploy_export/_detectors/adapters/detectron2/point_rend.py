"""The masks of detectron2's project PointRend."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from roideploy_export._detectors.adapters.hooks import Arguments, Hook
from roideploy_export._detectors.adapters.recorder import Recorder
from roideploy_export._detectors.points import Levels, Mark, Subdivision, enlarged

PACKAGE = "detectron2.projects.point_rend"


def head_classes() -> list[type]:
    """No model can hold one unless the project was imported."""
    return [sys.modules[PACKAGE].PointRendMaskHead] if PACKAGE in sys.modules else []


def is_used(heads: Any) -> bool:
    return isinstance(getattr(heads, "mask_head", None), tuple(head_classes()))


def masks(
    head: Any, maps: Mapping[str, Tensor], rois: Tensor, labels: Tensor, mark: Mark
) -> Tensor:
    def levels(names: Sequence[str]) -> Levels:
        return Levels([maps[name] for name in names], [head._feature_scales[n] for n in names])

    pooled = levels(head.roi_pooler_in_features).on_grid(rois, [head.roi_pooler_size] * 2)
    fine = levels(head.mask_point_in_features)
    steps = Subdivision(head.point_head, fine, rois, labels, head.coarse_head(pooled))
    side = head.mask_point_subdivision_init_resolution
    logits = steps.every_cell(side, side)
    for _ in range(head.mask_point_subdivision_steps):
        logits = steps.refined(enlarged(logits, 2), head.mask_point_subdivision_num_points, mark)
    return logits.sigmoid()


def hooks(recorder: Recorder) -> Sequence[Hook]:
    steps = itertools.count()

    def choose(arguments: Arguments, result: Any) -> Any:
        doubts = arguments[0][:, 0]
        if result[0].shape[1] == doubts.shape[1:].numel():
            return None
        return recorder.points(next(steps), doubts, *result)

    return [Hook(sys.modules[f"{PACKAGE}.mask_head"], "get_uncertain_point_coords_on_grid", choose)]
