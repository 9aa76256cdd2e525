"""torchvision's Faster, Mask and Keypoint R-CNN."""

from roideploy._core.extras import require

require("torchvision")

from roideploy_export._detectors.adapters.torchvision.layers import patches
from roideploy_export._detectors.adapters.torchvision.model import configure, describe, recognises
from roideploy_export._detectors.adapters.torchvision.overrides import overrides
from roideploy_export._detectors.adapters.torchvision.reference import run_reference
from roideploy_export._detectors.adapters.torchvision.zoo import build
from roideploy_export._torch.weights import load_weights

__all__ = [
    "build",
    "configure",
    "describe",
    "load_weights",
    "overrides",
    "patches",
    "recognises",
    "run_reference",
]
