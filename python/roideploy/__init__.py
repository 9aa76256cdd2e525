"""Runs exported detectors and other models with fast region-of-interest operators.

Importing this package loads none of PyTorch, ONNX Runtime and TensorRT. `roideploy.ops` and
`roideploy.nn` need PyTorch, and nothing else here does.
"""

import importlib
from typing import TYPE_CHECKING, Any

from roideploy._core.libraries import ort_library_path
from roideploy._runtime.session import session

if TYPE_CHECKING:
    from roideploy import nn as nn
    from roideploy import ops as ops
    from roideploy._detector import Detector
    from roideploy._detector.detections import Detections
    from roideploy._photos import read_photo
    from roideploy._runtime.engine import Engine

    __version__: str

_MODULES = {
    "Detections": "_detector.detections",
    "Detector": "_detector",
    "read_photo": "_photos",
    "Engine": "_runtime.engine",
}

__all__ = ["Detections", "Detector", "Engine", "ort_library_path", "read_photo", "session"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name in ("nn", "ops"):
        return importlib.import_module(f"roideploy.{name}")
    if name in _MODULES:
        return getattr(importlib.import_module(f"roideploy.{_MODULES[name]}"), name)
    if name == "__version__":
        return importlib.import_module("roideploy._core.native").info().version
    raise AttributeError(f"module 'roideploy' has no attribute {name!r}")
