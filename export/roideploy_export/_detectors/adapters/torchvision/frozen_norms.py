"""Loads a checkpoint whose batch norm was frozen, which does not record its epsilon."""

from typing import Any

from torch import nn
from torchvision.models.resnet import Bottleneck
from torchvision.ops import FrozenBatchNorm2d

from roideploy_export._detectors.adapters.torchvision.zoo import published_as
from roideploy_export._torch.weights import Checkpoint

# torchvision loads these, and only these, with an epsilon of 0.
_NO_EPSILON = ("fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn")
_SAFE_VARIANCE = 0.1  # from there on, an epsilon of 1e-5 changes a scale by under 0.005%


def load_with_frozen_norms(model: Any, checkpoint: Checkpoint, epsilon: float | None) -> None:
    """A layer that the model was itself built to freeze keeps its epsilon, unless one is given."""
    weights = checkpoint.find(model.state_dict().keys())
    # Frozen batch norm counts no batches.
    thawed = {
        path: norm
        for path, norm in model.named_modules()
        if isinstance(norm, nn.BatchNorm2d)
        and f"{path}.running_var" in weights.state
        and f"{path}.num_batches_tracked" not in weights.state
    }
    for path, norm in thawed.items():
        model.set_submodule(path, FrozenBatchNorm2d(norm.num_features, norm.eps))
    checkpoint.load(model, weights)
    frozen = [norm for norm in model.modules() if isinstance(norm, FrozenBatchNorm2d)]
    if epsilon is not None and (not frozen or weights.module is not None):
        has = "its own epsilon" if frozen else "no frozen batch norm"
        raise ValueError(f"--norm-eps would do nothing, since {checkpoint.path} has {has}")
    is_resnet = any(isinstance(module, Bottleneck) for module in model.modules())
    if epsilon is None and thawed and is_resnet and weights.module is None:
        published = [found for name in _NO_EPSILON if (found := published_as(name, checkpoint))]
        if published:
            epsilon = 0.0 if published[0].name == "COCO_V1" else None
        elif min(norm.running_var.min() for norm in frozen) < _SAFE_VARIANCE:
            raise ValueError(
                f"the results depend on the epsilon of frozen batch norm, and {checkpoint.path} "
                "does not record it. Add --norm-eps 0 if training began from torchvision's "
                "detector (weights=DEFAULT, COCO_V1 or pretrained=True), and --norm-eps 1e-5 if it "
                "began from the backbone alone"
            )
    if epsilon is not None:
        for norm in frozen:
            norm.eps = epsilon
