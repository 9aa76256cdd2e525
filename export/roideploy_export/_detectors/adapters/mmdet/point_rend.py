"""PointRend's masks, and its pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roideploy_export._detectors.adapters.hooks import Arguments, Hook
from roideploy_export._detectors.adapters.recorder import Recorder
from roideploy_export._detectors.points import Levels, Mark, Subdivision, enlarged


def pool_at_centres(layer: Any, features: Tensor, rois: Tensor) -> Tensor:
    """Stands for SimpleRoIAlign, without its loop over the images."""
    if not layer.aligned:
        raise ValueError("mmcv's SimpleRoIAlign is not supported with aligned=False")
    return Levels([features], [layer.spatial_scale]).on_grid(rois, layer.output_size)


def masks(roi_head: Any, maps: list[Tensor], rois: Tensor, labels: Tensor, mark: Mark) -> Tensor:
    test, strides = roi_head.test_cfg, roi_head.mask_roi_extractor.featmap_strides
    levels = Levels(maps[: len(strides)], [1 / stride for stride in strides])
    coarse = roi_head._mask_forward(tuple(maps), rois)["mask_preds"]
    steps = Subdivision(roi_head.point_head, levels, rois, labels, coarse)
    logits = steps.coarse_logits()
    for step in range(test.subdivision_steps):
        logits = enlarged(logits, test.scale_factor)
        cells_of_next = int(logits.shape[1] * logits.shape[2]) * test.scale_factor**2
        if test.subdivision_num_points < cells_of_next or step == test.subdivision_steps - 1:
            logits = steps.refined(logits, test.subdivision_num_points, mark)
    return logits.sigmoid()


def hooks(roi_head: Any, recorder: Recorder) -> Sequence[Hook]:
    """The framework refines one image's masks after the other."""
    image, step = -1, 0

    def refine(method: Any, arguments: Arguments) -> Any:
        nonlocal image, step
        image, step = image + 1, 0
        masks, factor = arguments[3], roi_head.test_cfg.scale_factor
        if len(masks):
            return method(*arguments)
        growth = factor**roi_head.test_cfg.subdivision_steps  # it fails on an image with none
        return masks.new_zeros(0, masks.shape[1], *(side * growth for side in masks.shape[2:]))

    def choose(arguments: Arguments, result: Any) -> Any:
        nonlocal step
        (logits, labels, _), (cells, centres) = arguments, result
        own = logits[torch.arange(len(labels)), labels if logits.shape[1] > 1 else 0]
        if cells.shape[1] == own[0].numel():
            return None
        step += 1
        return recorder.points(step - 1, -own.abs(), cells, centres, first_image=image)

    return [
        Hook(roi_head, "_mask_point_forward_test", instead=refine),
        Hook(roi_head.point_head, "get_roi_rel_points_test", choose),
    ]
