"""Builds the detector that the command line names as torchvision:NAME."""

import ast
import difflib
import inspect
import re
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor

from roideploy_export._torch.request import Request
from roideploy_export._torch.weights import Checkpoint

_CLASSES = {"mask": detection.MaskRCNN, "keypoint": detection.KeypointRCNN}
_OF_THE_TRANSFORM = ("size_divisible", "fixed_size")
_FOR_TRAINING = ("_train", "_iou_thresh", "_batch_size_per_image", "_positive_fraction", "_layers")
_SCORES = "roi_heads.box_predictor.cls_score.weight"
_MASKS = "roi_heads.mask_predictor.mask_fcn_logits.weight"
_KEYPOINTS = "roi_heads.keypoint_predictor.kps_score_lowres.weight"


def _arguments(name: str, request: Request) -> dict[str, Any]:
    """The builders hand what they do not know to the transform, which drops it in silence."""
    kind = _CLASSES.get(name.partition("rcnn")[0], detection.FasterRCNN)
    known = {*inspect.signature(kind).parameters, *_OF_THE_TRANSFORM, "trainable_backbone_layers"}
    known -= {"backbone", "kwargs"}
    arguments = {}
    for key, value in request.changes():
        if key.startswith(("weights", "pretrained")):
            raise ValueError(f"{key} cannot be set: give the weights to --weights")
        if key not in known:
            nearest = " or ".join(difflib.get_close_matches(key, known, 2))
            advice = f"{name} has no such argument" + (f": write {nearest}" if nearest else "")
            request.expect_used([key], advice)
            continue
        if key.endswith(_FOR_TRAINING):
            request.expect_used([key], "It serves training alone, so leave it out")
        try:
            arguments[key] = ast.literal_eval(value)
            np.array(arguments[key]) + 0.0  # which fails for anything but numbers
        except (ValueError, SyntaxError, TypeError):
            raise ValueError(
                f"{key}={value} is not a number or a list, such as 800 or 0.5,0.5,0.5. "
                "Build any other variant in a function, and give that as file.py:name"
            ) from None
    return arguments


def published_as(name: str, checkpoint: Checkpoint) -> Any:
    """Which of torchvision's own files it is, or None. Their names end in their hash's start."""
    for weights in models.get_model_weights(name):
        if checkpoint.sha256.startswith(re.split("[-.]", weights.url)[-2]):
            return weights
    return None


def _for_checkpoint(name: str, checkpoint: Checkpoint, request: Request) -> nn.Module:
    state = checkpoint.find([_SCORES]).state
    if _SCORES not in state:
        raise ValueError(f"{checkpoint.path} is not the checkpoint of an R-CNN: it lacks {_SCORES}")
    counts = {"num_classes": len(state[_SCORES])}
    if name.startswith("keypoint") and _KEYPOINTS in state:
        counts["num_keypoints"] = state[_KEYPOINTS].shape[1]
    arguments = counts | _arguments(name, request)
    model = models.get_model(name, weights=None, weights_backbone=None, **arguments)
    if name.startswith("mask") and _MASKS in state:
        # Users replace the box predictor alone, or give the other one a width of their own.
        classes, width = state[_MASKS].shape[:2]
        channels = model.roi_heads.mask_predictor.conv5_mask.in_channels
        model.roi_heads.mask_predictor = MaskRCNNPredictor(channels, width, classes)
    built: nn.Module = model
    return built


def _download(name: str, request: Request) -> tuple[nn.Module, Any]:
    published = models.get_model_weights(name)
    member = str(request.weights).removeprefix(f"{published.__name__}.")
    if member not in published.__members__:
        raise FileNotFoundError(
            f"there is no weights file {request.weights}, "
            f"and torchvision's are {', '.join(published.__members__)}"
        )
    weights = published[member]
    try:
        return models.get_model(name, weights=weights, **_arguments(name, request)), weights
    except OSError as error:
        raise OSError(
            f"could not download {weights.url} ({error}); give that file to --weights"
        ) from None


def build(name: str, request: Request) -> tuple[nn.Module, Checkpoint | None, Any]:
    """The model, a file that it is yet to load, and which of torchvision's weights it has."""
    names = models.list_models(include="*rcnn*")
    if name not in names:
        raise ValueError(f"torchvision has no R-CNN {name!r}; it has {', '.join(names)}")
    if request.weights is not None and not Path(request.weights).exists():
        model, published = _download(name, request)
        return model, None, published
    if checkpoint := request.checkpoint():
        return (
            _for_checkpoint(name, checkpoint, request),
            checkpoint,
            published_as(name, checkpoint),
        )
    arguments = _arguments(name, request)
    return models.get_model(name, weights=None, weights_backbone=None, **arguments), None, None
