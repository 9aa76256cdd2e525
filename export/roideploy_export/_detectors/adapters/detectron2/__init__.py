"""detectron2's Faster, Mask, Keypoint and Cascade R-CNN."""

from roideploy._core.extras import require

require("detectron2")

from roideploy_export._detectors.adapters.detectron2.layers import patches
from roideploy_export._detectors.adapters.detectron2.model import configure, describe
from roideploy_export._detectors.adapters.detectron2.parts import overrides, recognises
from roideploy_export._detectors.adapters.detectron2.reference import run_reference
from roideploy_export._detectors.adapters.detectron2.zoo import build, load_weights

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
