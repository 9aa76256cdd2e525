"""Optional dependencies, with a message that names the extra to install."""

import importlib
import importlib.util
import sys
from types import ModuleType

_EXTRAS = {
    "av": "the 'video' extra",
    "imagecodecs": "the 'codecs' extra",
    "matplotlib": "the 'plot' extra",
    "onnxruntime": "the 'cpu' or the 'gpu' extra",
    "onnxscript": "the 'torch' extra",
    "openvino": "the 'openvino' extra",
    "rasterio": "the 'geo' extra",
    "safetensors": "the 'torch' extra",
    "torch": "the 'torch' extra",
    "torchvision": "the 'torch' extra",
}


def is_installed(name: str) -> bool:
    """A mere folder of that name, which Python would also import, does not count."""
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def require(name: str) -> ModuleType:
    package = name.partition(".")[0]
    try:
        if package not in sys.modules and not is_installed(package):
            raise ModuleNotFoundError(name=package)
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        extra = _EXTRAS.get(package)
        advice = (
            f"Install roideploy with {extra}" if extra else "Export where the model was trained"
        )
        raise ModuleNotFoundError(f"{package} is not installed. {advice}.", name=package) from None
