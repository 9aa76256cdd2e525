"""What ONNX Runtime's TensorRT provider needs: one release of TensorRT, and our plugins for it."""

import contextlib
import importlib
import re
from pathlib import Path

from roideploy._core.extras import is_installed, require
from roideploy._core.platform import library_name, load_nvidia_library, nvidia_library_name
from roideploy._runtime import tensorrt


def linked_major() -> int | None:
    """The release of TensorRT that the provider links. None if there is no such provider."""
    folder = Path(require("onnxruntime").__path__[0], "capi")
    try:
        content = (folder / library_name("onnxruntime_providers_tensorrt")).read_bytes()
    except OSError:
        return None
    found = re.search(rb"nvinfer(?:\.so\.|_)(\d+)(\.dll)?\0", content)
    return int(found[1]) if found else None


def load_tensorrt(major: int) -> str | None:
    """Loads its libraries, also from where pip puts them. Returns why it could not."""
    if is_installed("tensorrt_libs"):
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module("tensorrt_libs")
    try:
        load_nvidia_library("nvinfer", major)
    except OSError:
        return (
            f"this ONNX Runtime links TensorRT {major}, and "
            f"{nvidia_library_name('nvinfer', major)} cannot be loaded "
            f"(pip install 'tensorrt=={major}.*')"
        )
    return None


def plugin_options(major: int) -> dict[str, str]:
    """Without the C++ plugins, the provider leaves our nodes to the next one."""
    library = tensorrt.plugin_library(major, static=True)
    return {"trt_extra_plugin_lib_paths": str(library)} if library else {}
