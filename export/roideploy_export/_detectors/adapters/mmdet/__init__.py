"""mmdetection's two-stage detectors that have the Standard or the Cascade head."""

from roideploy_export._detectors.adapters.openmmlab import import_framework

import_framework("mmdet")

from roideploy_export._detectors.adapters.mmdet.layers import patches
from roideploy_export._detectors.adapters.mmdet.model import configure, describe
from roideploy_export._detectors.adapters.mmdet.parts import overrides, recognises
from roideploy_export._detectors.adapters.mmdet.reference import run_reference
from roideploy_export._detectors.adapters.mmdet.zoo import build, load_weights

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
