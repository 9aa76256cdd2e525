"""Runs the stock model, and records what passes between its stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.datasets.folder import pil_loader
from torchvision.models.detection import transform
from torchvision.ops import boxes as box_ops

from roideploy._core.arrays import Array
from roideploy_export._detectors.adapters.hooks import (
    Hook,
    across_classes,
    installed,
    reference_run,
)
from roideploy_export._detectors.adapters.pasting import Pasting, with_deferred_pasting
from roideploy_export._detectors.adapters.recorder import Recorder
from roideploy_export._detectors.adapters.torchvision.model import named_maps
from roideploy_export._detectors.examples import InputScaling
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._torch.request import Request


def _hooks(model: Any, recorder: Recorder, pasting: Pasting) -> list[Hook]:
    def proposals(arguments: Any, result: Any) -> Any:
        (images, maps, *_), (boxes, losses) = arguments, result
        recorder.backbone(images.tensors, images.image_sizes, named_maps(maps).values())
        return recorder.proposals(boxes), losses

    def box_head(_arguments: Any, result: Any) -> Any:
        logits, deltas = result
        by_class = deltas.reshape(len(logits), logits.shape[1], 4)[:, 1:]
        return recorder.box_head(logits, by_class), deltas

    def masks(_arguments: Any, result: Any) -> None:
        if "masks" in result[0][0]:
            recorder.branch("masks", torch.cat([found["masks"] for found in result[0]])[:, 0])

    def keypoints(_arguments: Any, heatmaps: Any) -> None:
        recorder.branch("keypoint_heatmaps", heatmaps)

    def select_across_classes(select: Any, arguments: Any) -> Any:
        with installed(across_classes(box_ops, "batched_nms")):  # which the RPN calls too
            return select(*arguments)

    heads = model.roi_heads
    selector = heads if recorder.request.nms_across_classes else None
    return [
        Hook(selector, "postprocess_detections", instead=select_across_classes),
        Hook(model.rpn.head, "forward", lambda _, result: recorder.proposal_head(*result)),
        Hook(model.rpn, "forward", proposals),
        Hook(heads.box_predictor, "forward", box_head),
        Hook(heads, "postprocess_detections", lambda _, result: recorder.detections(*result)),
        Hook(heads.keypoint_predictor, "forward", keypoints),
        Hook(heads, "forward", masks),
        Hook(model, "eager_outputs", instead=lambda _method, arguments: arguments[1]),
        Hook(transform, "paste_masks_in_image", instead=pasting.by_box),
    ]


def input_from_file(model: Any, scaling: InputScaling, channels: int, path: Path) -> Array:
    image = pil_loader(path)
    pixels = np.asarray(image) if channels == 3 else np.asarray(image.convert("L"))[..., None]
    batch, _ = model.transform([torch.tensor(scaling.apply(pixels)).permute(2, 0, 1)])
    return np.asarray(batch.tensors)


def run_reference(
    model: Any, scaling: InputScaling, request: Request, photos: Sequence[Array], given: Stages
) -> Recording:
    limits = int(model.rpn.post_nms_top_n()), int(model.roi_heads.detections_per_img)
    device = next(model.parameters()).device
    images = [torch.tensor(scaling.apply(p), device=device).permute(2, 0, 1) for p in photos]

    def run(pasting: Pasting) -> Recording:
        recorder = Recorder(given, request, *limits)
        with reference_run(_hooks(model, recorder, pasting)), recorder.watching(model):
            results = model(images)
        arrays = [{name: pasting.claim(rows) for name, rows in found.items()} for found in results]
        return Recording(recorder.stages, arrays)

    return with_deferred_pasting(run)
