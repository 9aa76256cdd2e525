"""Builds the detector that the command line names as torchvision:NAME."""

import ast
import difflib
import inspect
import re
from pathlib import Path
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d

from roideploy_export._torch.request import Origin, Request
from roideploy_export._torch.weights import Checkpoint

_CLASSES = {"mask": detection.MaskRCNN, "keypoint": detection.KeypointRCNN}
_OF_THE_TRANSFORM = ("size_divisible", "fixed_size")
# torchvision loads these, and only these, with an epsilon of 0.
_NO_EPSILON = ("fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn")
_SAFE_VARIANCE = 0.1  # from there on, an epsilon of 1e-5 changes a scale by under 0.005%
_SCORES = "roi_heads.box_predictor.cls_score.weight"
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
        try:
            arguments[key] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            raise ValueError(
                f"{key}={value} is not a number or a list, such as 800 or 0.5,0.5,0.5. "
                "Build any other variant in a function, and give that as file.py:name"
            ) from None
    return arguments


def _frozen_norms(model: nn.Module, state: dict[str, Any]) -> dict[str, nn.BatchNorm2d]:
    """Frozen batch norm counts no batches."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.BatchNorm2d) and f"{name}.num_batches_tracked" not in state
    }


def _published_as(name: str, checkpoint: Checkpoint) -> Any:
    """Which of torchvision's own files it is, or None. Their names end in their hash's start."""
    for weights in models.get_model_weights(name):
        if checkpoint.sha256.startswith(re.split("[-.]", weights.url)[-2]):
            return weights
    return None


def _from_checkpoint(name: str, checkpoint: Checkpoint, request: Request) -> nn.Module:
    state = checkpoint.find([_SCORES]).state
    if _SCORES not in state:
        raise ValueError(f"{checkpoint.path} is not the checkpoint of an R-CNN: it lacks {_SCORES}")
    counts = {"num_classes": len(state[_SCORES])}
    if name.startswith("keypoint") and _KEYPOINTS in state:
        counts["num_keypoints"] = state[_KEYPOINTS].shape[1]
    arguments = counts | _arguments(name, request)
    model: nn.Module = models.get_model(name, weights=None, weights_backbone=None, **arguments)
    weights = checkpoint.find(model.state_dict().keys())
    frozen, epsilon = _frozen_norms(model, weights.state), request.norm_eps
    if epsilon is not None and (not frozen or weights.module is not None):
        has = "its own epsilon" if frozen else "no frozen batch norm"
        raise ValueError(f"--norm-eps would do nothing, since {checkpoint.path} has {has}")
    is_open = epsilon is None and name in _NO_EPSILON and weights.module is None
    if is_open and _published_as(name, checkpoint) is models.get_model_weights(name).COCO_V1:
        epsilon, is_open = 0.0, False
    for path, norm in frozen.items():
        own = norm.eps if epsilon is None else epsilon
        model.set_submodule(path, FrozenBatchNorm2d(norm.num_features, own))
    checkpoint.load(model, weights)
    variances = (weights.state[f"{path}.running_var"].min() for path in frozen)
    if is_open and min(variances, default=1) < _SAFE_VARIANCE:
        raise ValueError(
            f"the results depend on the epsilon of frozen batch norm, and {checkpoint.path} does "
            "not record it. Add --norm-eps 0 if training began from torchvision's detector "
            "(weights=DEFAULT, COCO_V1 or pretrained=True), and --norm-eps 1e-5 if it began from "
            "the backbone alone"
        )
    return model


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


def build(name: str, request: Request) -> tuple[nn.Module, Origin, list[str] | None]:
    """The weights are a file, or a name of torchvision's. Only its own come with class names."""
    names, source = models.list_models(include="*rcnn*"), f"torchvision:{name}"
    if name not in names:
        raise ValueError(f"torchvision has no R-CNN {name!r}; it has {', '.join(names)}")
    is_file = request.weights is not None and Path(request.weights).exists()
    if is_file and (checkpoint := request.checkpoint()):
        model, published = (
            _from_checkpoint(name, checkpoint, request),
            _published_as(name, checkpoint),
        )
        origin = request.origin(source, checkpoint)
    elif request.norm_eps is not None:
        raise ValueError("--norm-eps is for the weights in a file: give --weights FILE")
    elif request.weights is not None:
        model, published = _download(name, request)
        origin = Origin(source, request.recorded_changes(), {"kind": str(published)})
    else:
        arguments = _arguments(name, request)
        origin, published = request.origin(source, None, " (DEFAULT names torchvision's own)"), None
        model = models.get_model(name, weights=None, weights_backbone=None, **arguments)
    return model, origin, list(published.meta["categories"]) if published else None
