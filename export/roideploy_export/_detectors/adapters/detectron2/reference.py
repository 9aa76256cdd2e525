"""Runs detectron2's own inference, and records what passes between its stages."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from detectron2 import layers
from detectron2.data.detection_utils import read_image
from detectron2.modeling.roi_heads import fast_rcnn, rotated_fast_rcnn
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Boxes, Instances, RotatedBoxes

from roideploy._core.arrays import Array
from roideploy_export._detectors.adapters.detectron2 import point_rend
from roideploy_export._detectors.adapters.detectron2.boxes import from_graph, to_graph
from roideploy_export._detectors.adapters.detectron2.model import TESTING, merging_rules, used_maps
from roideploy_export._detectors.adapters.detectron2.parts import predictors
from roideploy_export._detectors.adapters.detectron2.pipeline import Pipeline
from roideploy_export._detectors.adapters.hooks import Hook, across_classes, reference_run
from roideploy_export._detectors.adapters.pasting import Pasting, with_deferred_pasting
from roideploy_export._detectors.adapters.recorder import Recorder, segmented
from roideploy_export._detectors.reference import SEGMENTED, Recording, Results, Segmented, Stages
from roideploy_export._torch.request import Request

_NAMES = {
    "pred_boxes": "boxes",
    "pred_classes": "labels",
    "pred_masks": "masks",
    "pred_keypoints": "keypoints",
}


def _with_boxes(instances: Sequence[Any], boxes: Sequence[torch.Tensor]) -> list[Any]:
    return [
        Instances(old.image_size, proposal_boxes=type(old.proposal_boxes)(from_graph(rows)))
        for old, rows in zip(instances, boxes, strict=True)
    ]


def _hooks(model: Any, recorder: Recorder, pasting: Pasting) -> list[Hook]:
    rpn, heads = model.proposal_generator, model.roi_heads

    def backbone(arguments: Any, _result: Any) -> None:
        (images, maps, *_), names = arguments, used_maps(model, recorder.request.given_boxes)
        recorder.backbone(images.tensor, images.image_sizes, map(maps.get, names))

    def proposals(_arguments: Any, result: Any) -> Any:
        found, losses = result
        boxes = recorder.proposals([to_graph(image.proposal_boxes.tensor) for image in found])
        return _with_boxes(found, boxes), losses

    def box_head(_arguments: Any, result: Any) -> Any:
        logits, deltas = result
        by_box = deltas.unflatten(1, (-1, len(predictors(model)[0].box2box_transform.weights)))
        return recorder.box_head(logits, by_box), deltas

    def refined(_arguments: Any, found: Any) -> Any:
        boxes = recorder.refined(torch.cat([image.proposal_boxes.tensor for image in found]))
        return _with_boxes(found, boxes.split([len(image) for image in found]))

    def detections(arguments: Any) -> None:
        found = arguments[1]
        rows = [
            (to_graph(image.pred_boxes.tensor), image.scores, image.pred_classes) for image in found
        ]
        chosen = recorder.detections(*zip(*rows, strict=True))
        found[:] = [
            Instances(
                old.image_size,
                pred_boxes=type(old.pred_boxes)(from_graph(boxes)),
                scores=scores,
                pred_classes=labels,
            )
            for old, boxes, scores, labels in zip(found, *chosen, strict=True)
        ]

    def branches(_arguments: Any, found: Any) -> None:
        if found[0].has("pred_masks"):
            recorder.branch("masks", torch.cat([image.pred_masks[:, 0] for image in found]))
        if found[0].has("pred_keypoint_heatmaps"):
            heatmaps = torch.cat([image.pred_keypoint_heatmaps for image in found])
            recorder.branch("keypoint_heatmaps", heatmaps)

    cascade = heads if isinstance(heads, CascadeROIHeads) else None
    is_across = recorder.request.nms_across_classes
    semantic = model.sem_seg_head if merging_rules(model) else None
    return [
        *(point_rend.hooks(recorder) if point_rend.is_used(heads) else ()),
        Hook(semantic, "layers", lambda _, logits: recorder.semantic(logits)),
        across_classes(fast_rcnn if is_across else None, "batched_nms"),
        across_classes(rotated_fast_rcnn if is_across else None, "batched_nms_rotated"),
        Hook(heads, "forward", backbone),
        Hook(rpn and rpn.rpn_head, "forward", lambda _, result: recorder.proposal_head(*result)),
        Hook(rpn, "forward", proposals),
        *(Hook(predictor, "forward", box_head) for predictor in predictors(model)),
        Hook(cascade, "_create_proposals_from_boxes", refined),
        Hook(heads, "forward_with_given_boxes", branches, before=detections),
        # Version 0.6 calls it by the first name, and later ones by the second.
        Hook(layers, "paste_masks_in_image", instead=pasting.by_box),
        Hook(layers.mask_ops, "paste_masks_in_image", instead=pasting.by_box),
    ]


def _as_loaded(pipeline: Pipeline, photo: Array) -> Array:
    is_bgr = pipeline.format == "BGR" and photo.shape[2] == 3
    dtype = np.uint8 if pipeline.samples == "uint8" else np.float32
    return np.ascontiguousarray(photo[..., ::-1] if is_bgr else photo, dtype)


def _input(pipeline: Pipeline, photo: Array) -> dict[str, Any]:
    resized = pipeline.augmentation().get_transform(photo).apply_image(photo)
    image = torch.as_tensor(resized.astype(np.float32).transpose(2, 0, 1))
    return {"image": image, "height": photo.shape[0], "width": photo.shape[1]}


def _results(instances: Any, pasting: Pasting) -> Results:
    return {
        _NAMES.get(name, name): pasting.claim(getattr(values, "tensor", values))
        for name, values in instances.get_fields().items()
        if name != "pred_keypoint_heatmaps"
    }


def _segmented(found: Any, things: int) -> Segmented:
    """Its stuff counts from 1."""
    ids, segments = found["panoptic_seg"]
    labels = [each["category_id"] + (0 if each["isthing"] else things - 1) for each in segments]
    return segmented(found["sem_seg"], ids, ids.new_tensor([-1, *labels])[ids.long()])


def input_from_file(model: Any, pipeline: Pipeline, path: Path) -> Array:
    photo = read_image(str(path), pipeline.format)
    return np.asarray(model.preprocess_image([_input(pipeline, photo)]).tensor.cpu())


def _give_boxes(inputs: Sequence[dict[str, Any]], boxes: Sequence[torch.Tensor]) -> None:
    """As a Fast R-CNN takes them."""
    for image, rows in zip(inputs, boxes, strict=True):
        kind = Boxes if rows.shape[1] == 4 else RotatedBoxes
        size = tuple(image["image"].shape[1:])
        image["proposals"] = Instances(size, proposal_boxes=kind(from_graph(rows)))


def run_reference(
    model: Any, pipeline: Pipeline, request: Request, photos: Sequence[Array], given: Stages
) -> Recording:
    proposals = 0 if request.given_boxes else model.proposal_generator.post_nms_topk[TESTING]
    limits = int(proposals), int(predictors(model)[-1].test_topk_per_image)
    rules = merging_rules(model)

    def run(pasting: Pasting) -> Recording:
        recorder = Recorder(given, request, *limits)
        inputs = [_input(pipeline, _as_loaded(pipeline, photo)) for photo in photos]
        with contextlib.ExitStack() as stack:
            if request.given_boxes:
                _give_boxes(inputs, recorder.given_boxes(model.pixel_mean))
                stack.enter_context(mock.patch.object(model, "proposal_generator", None))
            with reference_run(_hooks(model, recorder, pasting)), recorder.watching(model):
                results = model(inputs)
        arrays = [_results(found["instances"], pasting) for found in results]
        if rules:
            pairs = zip(arrays, results, strict=True)
            arrays = [{**own, SEGMENTED: _segmented(found, rules.things)} for own, found in pairs]
        return Recording(recorder.stages, arrays)

    return run(Pasting(may_defer=False)) if rules else with_deferred_pasting(run)
