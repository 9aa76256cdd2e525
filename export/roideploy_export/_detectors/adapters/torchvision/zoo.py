"""Builds the detector that the command line names as torchvision:NAME."""

import hashlib
import re
import warnings
from pathlib import Path
from typing import Any

from torch import nn
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d

from roideploy_export._detectors.adapters import RANDOM_WEIGHTS, Built, Request
from roideploy_export._detectors.adapters.torchvision.model import class_count
from roideploy_export._torch.weights import Checkpoint, load_state

# torchvision loads these, and only these, with an epsilon of 0.
_NO_EPSILON = ("fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn")


def _freeze_norms(model: nn.Module, state: dict[str, Any], epsilon: float | None) -> bool:
    """Frozen batch norm counts no batches. Says whether the checkpoint has any."""
    frozen = [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.BatchNorm2d) and f"{name}.num_batches_tracked" not in state
    ]
    for name, module in frozen:
        model.set_submodule(
            name, FrozenBatchNorm2d(module.num_features, module.eps if epsilon is None else epsilon)
        )
    return bool(frozen)


def _is_published(path: str, weights: Any) -> bool:
    """torchvision's file names end in the start of their SHA-256."""
    digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return digest.startswith(re.split("[-.]", weights.url)[-2])


def _from_checkpoint(name: str, checkpoint: Checkpoint, epsilon: float | None) -> nn.Module:
    classes, keypoints = (
        "roi_heads.box_predictor.cls_score.weight",
        "roi_heads.keypoint_predictor.kps_score_lowres.weight",
    )
    path, state = checkpoint.path, checkpoint.find([classes])
    if classes not in state:
        raise ValueError(f"{path} is not the checkpoint of an R-CNN: it lacks {classes}")
    options = {"num_classes": len(state[classes])}
    if name.startswith("keypoint") and keypoints in state:
        options["num_keypoints"] = state[keypoints].shape[1]
    model: nn.Module = models.get_model(name, weights=None, weights_backbone=None, **options)
    unsure = epsilon is None and name in _NO_EPSILON
    if unsure and _is_published(path, models.get_model_weights(name).COCO_V1):
        epsilon, unsure = 0.0, False
    frozen = _freeze_norms(model, state, epsilon)
    load_state(model, state, path)
    variances = [m.running_var.min() for m in model.modules() if isinstance(m, FrozenBatchNorm2d)]
    if frozen and unsure and min(variances) < 1e-2:  # above that, the epsilon changes nothing
        message = (
            "frozen batch norm gets an epsilon of 1e-5; if training began from COCO_V1, "
            "add --norm-eps 0"
        )
        warnings.warn(message, stacklevel=1)
    return model


def build(request: Request) -> Built:
    """The weights are a file, or a name of torchvision's."""
    name, weights = request.name, request.weights
    names = models.list_models(include="*rcnn*")
    if name not in names:
        raise ValueError(f"torchvision has no R-CNN {name!r}; it has {', '.join(names)}")
    published = models.get_model_weights(name)
    member = weights and weights.removeprefix(f"{published.__name__}.")
    if weights is None:
        warnings.warn(RANDOM_WEIGHTS, stacklevel=1)
        model = models.get_model(name, weights=None, weights_backbone=None)
    elif Path(weights).exists():
        model = _from_checkpoint(name, Checkpoint(weights, request.weights_key), request.norm_eps)
    elif member in published.__members__:
        try:
            model = models.get_model(name, weights=published[member])
        except OSError as error:
            raise OSError(
                f"could not download {published[member].url} ({error}); give that file to --weights"
            ) from None
    else:
        raise FileNotFoundError(
            f"there is no weights file {weights}, "
            f"and torchvision's are {', '.join(published.__members__)}"
        )
    categories = list(published.DEFAULT.meta["categories"])
    return Built(model, None, categories if class_count(model) == len(categories) else None)
