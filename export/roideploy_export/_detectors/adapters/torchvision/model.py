"""Reads a GeneralizedRCNN into a description."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from roideploy import ops
from roideploy._detector.settings import Settings
from roideploy.nn._pyramid import level_areas_of, pad_large, scales_of
from roideploy_export._detectors.adapters import USUAL_SIZES, stem_channels
from roideploy_export._detectors.adapters.torchvision.overrides import passes_on
from roideploy_export._detectors.anchors import GridAnchors
from roideploy_export._detectors.boxes import Coding, UprightBoxes
from roideploy_export._detectors.class_masks import of_label
from roideploy_export._detectors.description import (
    BoxHead,
    Branch,
    Description,
    ProposalNetwork,
)
from roideploy_export._detectors.examples import MAX_UNIT_STATISTIC, InputScaling
from roideploy_export._graph.selection import Selection, Threshold
from roideploy_export._io.class_names import is_background
from roideploy_export._torch.request import Request

_MIN_DETECTION_SIDE = 1e-2  # a constant in RoIHeads.postprocess_detections


def class_count(model: Any) -> int:
    """With the background. A predictor of the user's own is asked by running it."""
    heads = model.roi_heads
    if count := getattr(getattr(heads.box_predictor, "cls_score", None), "out_features", None):
        return int(count)
    size = heads.box_roi_pool.output_size
    pooled = next(model.parameters()).new_zeros(1, model.backbone.out_channels, size[0], size[-1])
    with torch.no_grad():
        return int(heads.box_predictor(heads.box_head(pooled))[0].shape[1])


def _expect_a_mask_for_each_class(model: Any) -> None:
    last = getattr(model.roi_heads.mask_predictor, "mask_fcn_logits", None)
    if isinstance(last, torch.nn.Conv2d) and last.out_channels < (count := class_count(model)):
        raise ValueError(
            f"the box predictor has {count} classes, and the mask predictor only "
            f"{last.out_channels}, so torchvision fails on the others: replace the latter too"
        )


def with_background(names: Sequence[str], count: int) -> list[str]:
    """`count` includes the background, and `names` may."""
    if any(map(is_background, names[1:])):
        raise ValueError("the background must be the first of the class names, or be left out")
    background, *classes = names if is_background(names[0]) else ["__background__", *names]
    if len(classes) != count - 1:
        advice = f". If {names[0]} stands for that, leave it out" if len(classes) == count else ""
        raise ValueError(
            f"got {len(classes)} class names, "
            f"but the model has {count - 1} classes and the background{advice}"
        )
    return [background, *classes]


def _numbers(values: Any) -> list[float]:
    """From a list, an array or a tensor."""
    return [float(value) for value in torch.as_tensor(values, dtype=torch.float64).flatten()]


def _statistics(transform: Any) -> tuple[list[float], list[float]]:
    if passes_on(transform, "normalize"):
        return [0.0], [1.0]
    return _numbers(transform.image_mean), _numbers(transform.image_std)


def scaling_of(model: Any, request: Request) -> InputScaling:
    """A mean such as 123.7 or 7400 shows that the model takes samples as they are, not up to 1."""
    mean, std = _statistics(model.transform)
    if request.input_mean or request.input_std:
        outside = request.input_mean or (0.0,), request.input_std or (1.0,)
        return InputScaling(request.samples or "uint8", *outside)
    samples = request.samples or ("float32" if max(mean) > 255 else "uint8")
    is_unscaled = max(mean + std) > MAX_UNIT_STATISTIC
    return InputScaling.unscaled(samples) if is_unscaled else InputScaling(samples)


def _whole(size: Any) -> Any:
    """torchvision also takes a size with a fraction, which then counts."""
    return int(size) if float(size).is_integer() else float(size)


def _channels(model: Any, size: tuple[int, int]) -> int:
    """Those that the backbone takes, where a single mean stands for any number of them."""
    weight = next(model.parameters())
    for channels in (stem_channels(model.backbone) or 3, 3, 1):
        with contextlib.suppress(RuntimeError), torch.no_grad():
            model.backbone(weight.new_zeros(1, channels, *size))
            return channels
    raise ValueError("cannot tell how many channels the backbone takes: give a mean for each")


def _resizing(transform: Any) -> dict[str, Any]:
    if passes_on(transform, "resize"):
        short, long = USUAL_SIZES
        return {"min_size": short, "max_size": long, "fixed_size": None, "resize": "none"}
    fixed = transform.fixed_size
    return {
        "min_size": _whole(np.ravel(transform.min_size)[-1]),
        "max_size": _whole(transform.max_size),
        "fixed_size": None if fixed is None else (int(fixed[1]), int(fixed[0])),
    }


def _settings(
    model: Any, scaling: InputScaling, exif: str | None, class_names: Sequence[str] | None
) -> Settings:
    transform = model.transform
    mean, std = _statistics(transform)
    settings = Settings(
        **_resizing(transform),
        size_divisible=int(transform.size_divisible),
        mean=mean,
        std=std,
        class_names=class_names,
    )
    channels = max(len(mean), len(std))
    if channels == 1:
        channels = _channels(model, settings.usual_size())
    if {len(scaling.mean), len(scaling.std)} - {1, channels}:
        raise ValueError(
            f"the model takes {channels} channels, so the input's mean and std must each have "
            "that many numbers, or one"
        )
    # Two normalisations in turn are one.
    mean, std = (
        np.broadcast_to(values, channels).tolist()
        for values in (np.multiply(mean, scaling.std) + scaling.mean, np.multiply(std, scaling.std))
    )
    loader = "any" if channels in (1, 3) and scaling.samples == "uint8" else "raw"
    return dataclasses.replace(
        settings, mean=mean, std=std, loader=loader, exif=exif, samples=scaling.samples
    )


def named_maps(features: Tensor | Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """What a backbone returns, as GeneralizedRCNN reads it."""
    return features if isinstance(features, Mapping) else {"0": features}


def _pooling(
    pooler: Any, maps: Mapping[str, Tensor], image_size: Sequence[int]
) -> Callable[[list[Tensor], Tensor], Tensor]:
    used = {
        n: level for n, (name, level) in enumerate(maps.items()) if name in pooler.featmap_names
    }
    if not used:
        raise ValueError(f"featmap_names is {pooler.featmap_names}, but the maps are {list(maps)}")
    scales = [float(scale) for scale in scales_of(pooler, list(used.values()), [image_size])]
    level_areas, max_area = level_areas_of(pooler, scales)
    size, indices = (int(pooler.output_size[0]), int(pooler.output_size[-1])), list(used)

    def pool(all_maps: list[Tensor], rois: Tensor) -> Tensor:
        levels, rois = [all_maps[index] for index in indices], pad_large(rois, max_area)
        grid = (size, scales, int(pooler.sampling_ratio))
        return ops.multi_scale_roi_align(levels, rois, *grid, level_areas=level_areas)

    return pool


def _boxes(coder: Any) -> UprightBoxes:
    weights = [float(weight) for weight in coder.weights]
    return UprightBoxes(Coding(weights, float(coder.bbox_xform_clip)))


def _proposal_network(rpn: Any) -> ProposalNetwork:
    return ProposalNetwork(
        head=rpn.head,
        anchors=GridAnchors(rpn.anchor_generator.cell_anchors),
        top_k=int(rpn.pre_nms_top_n()),
        score=torch.sigmoid,
        kind=_boxes(rpn.box_coder),
        selection=Selection(
            min_score=Threshold(float(rpn.score_thresh), inclusive=True),
            min_side=Threshold(float(rpn.min_size), inclusive=True),
            iou_threshold=float(rpn.nms_thresh),
            max_output=int(rpn.post_nms_top_n()),
        ),
    )


def describe(
    model: Any, scaling: InputScaling, request: Request, class_names: Sequence[str] | None
) -> Description:
    weight = next(model.parameters())
    settings, heads = _settings(model, scaling, request.exif, class_names), model.roi_heads
    # torchvision's poolers learn their scales from the first maps, and that image's unpadded size.
    # A square one has the height of the check's first picture.
    size = settings.resized(1000, 1000)
    with torch.no_grad():
        images = weight.new_zeros(1, len(settings.mean), *settings.padded(size))
        maps = named_maps(model.backbone(images))

    pool_boxes = _pooling(heads.box_roi_pool, maps, size)

    def predict_boxes(maps: list[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = heads.box_predictor(heads.box_head(pool_boxes(maps, rois)))
        return logits, deltas.reshape(-1, logits.shape[1], 4)[:, 1:]

    def predict_masks(maps: list[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
        features = heads.mask_head(pool_masks(maps, rois))
        return of_label(lambda: heads.mask_predictor(features), labels).sigmoid()

    def predict_keypoints(maps: list[Tensor], rois: Tensor, _labels: Tensor) -> Tensor:
        heatmaps: Tensor = heads.keypoint_predictor(heads.keypoint_head(pool_keypoints(maps, rois)))
        return heatmaps

    branches = []
    if heads.has_mask():
        _expect_a_mask_for_each_class(model)
        pool_masks = _pooling(heads.mask_roi_pool, maps, size)
        branches.append(Branch("masks", predict_masks))
    if heads.has_keypoint():
        pool_keypoints = _pooling(heads.keypoint_roi_pool, maps, size)
        branches.append(Branch("keypoint_heatmaps", predict_keypoints))
    return Description(
        settings=settings,
        module=model,
        backbone=lambda images: list(named_maps(model.backbone(images)).values()),
        proposal_network=None if request.given_boxes else _proposal_network(model.rpn),
        box_heads=[BoxHead(predict_boxes, _boxes(heads.box_coder))],
        label_scores=lambda logits: logits[0].softmax(2),
        selection=Selection(
            min_score=Threshold(float(heads.score_thresh)),
            min_side=Threshold(_MIN_DETECTION_SIDE, inclusive=True),
            iou_threshold=float(heads.nms_thresh),
            max_output=int(heads.detections_per_img),
        ),
        branches=branches,
    )
