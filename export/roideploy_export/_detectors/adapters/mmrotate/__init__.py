"""mmrotate's Oriented R-CNN, Rotated Faster R-CNN and RoI Transformer.

They are mmdetection's detectors with other coders, so its adapter reads them.
"""

from roideploy_export._detectors.adapters.openmmlab import import_framework

import_framework("mmrotate")

from roideploy_export._detectors.adapters import Built, Request, mmdet
from roideploy_export._detectors.adapters.mmdet import (
    configure,
    describe,
    load_weights,
    overrides,
    patches,
    recognises,
    run_reference,
)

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


def build(request: Request) -> Built:
    return mmdet.build(request, "mmrotate")
