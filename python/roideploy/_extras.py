"""Optional dependencies, with a message that names the extra to install."""

import importlib
from types import ModuleType

_EXTRAS = {
    "matplotlib": "the 'bench' extra",
    "onnxruntime": "the 'cpu' or the 'gpu' extra",
    "onnxscript": "the 'torch' extra",
    "safetensors": "the 'torch' extra",
    "torch": "the 'torch' extra",
    "torchvision": "the 'torch' extra",
}


def require(name: str) -> ModuleType:
    package = name.partition(".")[0]
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        message = f"{package} is not installed. Install roideploy with {_EXTRAS[package]}."
        raise ModuleNotFoundError(message, name=package) from None
