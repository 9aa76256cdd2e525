"""Runs mmdetection's own inference, and records what passes between its stages."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs
from mmdet.models.layers import bbox_nms
from mmdet.models.roi_heads import PointRendRoIHead
from mmdet.models.roi_heads.mask_heads import fcn_mask_head
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from roideploy._core.arrays import Array
from roideploy_export._detectors.adapters.hooks import (
    Arguments,
    Hook,
    across_classes,
    installed,
    reference_run,
)
from roideploy_export._detectors.adapters.mmdet import gliding, panoptic, point_rend, sparse
from roideploy_export._detectors.adapters.mmdet.coders import convention_of, glides
from roideploy_export._detectors.adapters.mmdet.heads import context_heads, deltas_of
from roideploy_export._detectors.adapters.mmdet.model import (
    detection_selection,
    objectness,
    proposal_selection,
)
from roideploy_export._detectors.adapters.mmdet.parts import (
    box_heads,
    is_panoptic,
    is_sparse,
    mask_heads,
)
from roideploy_export._detectors.adapters.mmdet.pipeline import Pipeline
from roideploy_export._detectors.adapters.pasting import Pasting, with_deferred_pasting
from roideploy_export._detectors.adapters.recorder import Recorder
from roideploy_export._detectors.reference import SEGMENTED, Recording, Results, Segmented, Stages
from roideploy_export._graph.stages import SCORE_FACTORS
from roideploy_export._torch.request import Request


def _in_resized(boxes: Tensor, scale_factor: Sequence[float]) -> Tensor:
    """Undoes the return to the photo's pixels."""
    scales = boxes.new_tensor(scale_factor)
    if boxes.shape[1] == 4:
        return boxes * scales.tile(2)
    angles = torch.atan2(boxes[:, 4].sin() * scales[0], boxes[:, 4].cos() * scales[1])
    cos, sin = angles.cos(), angles.sin()
    stretches = (
        torch.hypot(cos / scales[0], sin / scales[1]),
        torch.hypot(sin / scales[0], cos / scales[1]),
    )
    return torch.column_stack(
        [boxes[:, :2] * scales, boxes[:, 2:4] / torch.stack(stretches, 1), angles]
    )


def _paste_if_visible(paste: Callable[..., Any], arguments: Arguments) -> Any:
    """A box in the padding has an empty mask. On a CPU, mmdetection would fail on it."""
    masks, boxes, height, width, near_boxes_only = arguments
    starts, ends = boxes[:, :2].amin(0).floor() - 1, boxes[:, 2:].amax(0).ceil() + 1
    if near_boxes_only and (starts[0] >= width or starts[1] >= height or (ends <= 0).any()):
        return masks.new_zeros(len(masks), 0, 0), (slice(0), slice(0))
    return paste(*arguments)


def _paste(pasting: Pasting, method: Callable[..., Tensor], arguments: Arguments) -> Tensor:
    """Stands for a mask head's `_predict_by_feat_single`."""

    def paste(*given: Any) -> Tensor:
        with installed(Hook(fcn_mask_head, "_do_paste_mask", instead=_paste_if_visible)):
            return method(*given)

    masks, boxes, labels, facts, *options = arguments
    if not pasting.is_too_large(len(masks), facts["ori_shape"]):
        return paste(*arguments)
    # The method also takes the boxes to the photo's pixels, in place. For that, one pixel will do.
    resized = boxes.clone()
    paste(masks, boxes, labels, {**facts, "ori_shape": (1, 1)}, *options)
    return pasting.defer(
        lambda rows: paste(masks[rows], resized[rows].clone(), labels[rows], facts, *options),
        len(masks),
    )


def _hooks(
    model: Any, recorder: Recorder, pasting: Pasting, sizes: Sequence[Sequence[int]]
) -> list[Hook]:
    request, heads = recorder.request, model.roi_head
    rpn = None if request.given_boxes else model.rpn_head
    mask_head = mask_heads(model)[-1] if mask_heads(model) else None

    def proposal_head(_arguments: Any, result: Any) -> None:
        recorder.proposal_head(objectness(rpn, result[0]), result[1])

    def proposals(_arguments: Any, found: Any) -> Any:
        boxes = recorder.proposals([get_box_tensor(image.bboxes) for image in found])
        if not is_sparse(model):
            return [InstanceData(bboxes=rows) for rows in boxes]
        pairs = zip(boxes, found, strict=True)
        return [InstanceData(bboxes=rows, features=image.features) for rows, image in pairs]

    def stage_of(arguments: Any) -> int:
        """It is -1 where a head for masks runs the last box head again."""
        return arguments[0] if isinstance(arguments[0], int) else 0

    def refined(arguments: Any) -> None:
        if stage_of(arguments) > 0:
            rois = arguments[2]
            rois[:, 1:] = recorder.refined(rois[:, 1:])

    def box_head(arguments: Any, result: Any) -> None:
        if (stage := stage_of(arguments)) >= 0:
            deltas = deltas_of(box_heads(model)[stage], result)
            result["cls_score"] = recorder.box_head(result["cls_score"], deltas)

    def context(n: int, head: Any) -> Hook:
        return Hook(head, "forward", lambda _arguments, result: recorder.context(n, result[1]))

    def detections(arguments: Any, found: Any) -> Any:
        _, facts, _, _, in_photo = arguments
        found = [*map(sparse.best_first, found)] if is_sparse(model) else found
        boxes = [
            _in_resized(image.bboxes, fact["scale_factor"]) if in_photo else image.bboxes
            for image, fact in zip(found, facts, strict=True)
        ]
        chosen = recorder.detections(boxes, [i.scores for i in found], [i.labels for i in found])
        if in_photo:  # so nothing follows
            return found
        rows = zip(*chosen, strict=True)
        images = [InstanceData(bboxes=b, scores=s, labels=labels) for b, s, labels in rows]
        if is_sparse(model):
            classes = box_heads(model)[-1].num_classes
            images = [sparse.for_masks(*pair, classes) for pair in zip(found, images, strict=True)]
            recorder.detection_states([image.attn_feats for image in images])
        return images

    def masks(arguments: Any) -> None:
        predictions, found, *_, are_probabilities = arguments
        channels, labels = torch.cat(predictions), torch.cat([image.labels for image in found])
        rows = channels[torch.arange(len(labels)), labels if channels.shape[1] > 1 else 0]
        recorder.branch("masks", rows if are_probabilities else rows.sigmoid())

    def overlaps(arguments: Any) -> None:
        predictions, found = arguments
        table, labels = torch.cat(predictions), torch.cat([image.labels for image in found])
        recorder.branch(SCORE_FACTORS, table[torch.arange(len(labels)), labels])

    if is_sparse(model):
        of_family = [Hook(heads, "_bbox_forward", before=refined), *sparse.hooks(heads, recorder)]
    else:
        of_family = [Hook(rpn, "forward", proposal_head)]
        of_family.append(Hook(heads, "_bbox_forward", box_head, before=refined))
    if isinstance(heads, PointRendRoIHead):
        of_family += point_rend.hooks(heads, recorder)
    if glides(box_heads(model)[-1]):
        of_family += gliding.hooks(box_heads(model)[-1])
    return [
        *of_family,
        across_classes(bbox_nms if request.nms_across_classes else None, "batched_nms"),
        Hook(model, "extract_feat", lambda given, maps: recorder.backbone(given[0], sizes, maps)),
        *(context(n, head) for n, head in enumerate(context_heads(heads).values())),
        Hook(rpn, "predict", proposals),
        Hook(heads, "predict_bbox", detections),
        Hook(mask_head, "predict_by_feat", before=masks),
        Hook(getattr(heads, "mask_iou_head", None), "predict_by_feat", before=overlaps),
        Hook(mask_head, "_predict_by_feat_single", instead=functools.partial(_paste, pasting)),
    ]


def _packed(pipeline: Pipeline, loaded: Mapping[str, Any]) -> dict[str, Any]:
    sample = {**loaded, "scale_factor": (1.0, 1.0)}
    for step in filter(None, (pipeline.resize, pipeline.pad, PackDetInputs())):
        sample = step(sample)
    return sample


def _as_loaded(pipeline: Pipeline, photo: Array) -> dict[str, Any]:
    if pipeline.is_bgr:
        photo = np.dstack([photo[..., 2::-1], photo[..., 3:]])
    pixels = np.ascontiguousarray(
        photo[..., 0] if pipeline.channels == 1 else photo, pipeline.dtype
    )
    return {"img": pixels, "ori_shape": pixels.shape[:2], "img_shape": pixels.shape[:2]}


def input_from_file(model: Any, pipeline: Pipeline, path: Path) -> Array:
    sample = _packed(pipeline, pipeline.loader({"img_path": str(path)}))
    batch = model.data_preprocessor({name: [value] for name, value in sample.items()})
    return np.asarray(batch["inputs"].cpu())


def _results(instances: Any, pasting: Pasting) -> Results:
    return {
        "boxes" if name == "bboxes" else name: pasting.claim(values)
        for name, values in instances.items()
    }


def run_reference(
    model: Any, pipeline: Pipeline, request: Request, photos: Sequence[Array], given: Stages
) -> Recording:
    selects_proposals = not (request.given_boxes or is_sparse(model))
    proposals = proposal_selection(model).max_output if selects_proposals else 0
    limits = proposals, detection_selection(model).max_output

    def run(pasting: Pasting) -> Recording:
        recorder = Recorder(given, request, *limits)
        samples = [_packed(pipeline, _as_loaded(pipeline, photo)) for photo in photos]
        batch = {name: [sample[name] for sample in samples] for name in ("inputs", "data_samples")}
        sizes = [sample.img_shape for sample in batch["data_samples"]]
        if request.given_boxes:  # as a Fast R-CNN takes them
            boxes = recorder.given_boxes(next(model.parameters()))
            for sample, rows in zip(batch["data_samples"], boxes, strict=True):
                sample.proposals = InstanceData(bboxes=rows)
        hooks = _hooks(model, recorder, pasting, sizes)
        merged: list[tuple[Any, Segmented]] = []
        if is_panoptic(model):
            hooks += panoptic.hooks(model, recorder, merged)
        with reference_run(hooks), recorder.watching(model):
            results = model.test_step(batch)
        if convention_of(box_heads(model)[-1]) != "xyxy":
            scales = np.array([sample.scale_factor for sample in batch["data_samples"]])
            recorder.stages["photo_ratios"] = (1 / scales).astype(np.float32)
        if is_panoptic(model):
            arrays = [{**_results(found, pasting), SEGMENTED: own} for found, own in merged]
        else:
            arrays = [{**_results(found.pred_instances, pasting)} for found in results]
        return Recording(recorder.stages, arrays)

    return run(Pasting(may_defer=False)) if is_panoptic(model) else with_deferred_pasting(run)
