"""Finds TensorRT, and registers roideploy's plugins with it."""

import functools
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from roideploy._core import native
from roideploy._core.extras import is_installed
from roideploy._core.libraries import find_library
from roideploy._runtime.tensorrt.log import logger

BUILDERS = ("tensorrt", "tensorrt_rtx")
LEAN = "tensorrt_lean"
RUNTIMES = (*BUILDERS, LEAN)
LEAN_LIMIT = (
    "tensorrt_lean builds no engines, and loads only version-compatible ones, which "
    "`roideploy engine` does not make. Install roideploy with the 'tensorrt' extra"
)


# ONNX's numbers for TensorRT's types. The C API uses them, also to name a type that it refuses.
ELEMENTS = {
    "FLOAT": 1,
    "UINT8": 2,
    "INT8": 3,
    "INT32": 6,
    "INT64": 7,
    "BOOL": 9,
    "HALF": 10,
    "BF16": 16,
}


def numpy_dtype(name: str) -> Any:
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(ELEMENTS[name])


def installed(packages: tuple[str, ...] = RUNTIMES) -> str | None:
    return next((name for name in packages if is_installed(name)), None)


def expect_installed(packages: tuple[str, ...] = RUNTIMES) -> str:
    name = installed(packages)
    if name is None and is_installed(LEAN):
        raise ModuleNotFoundError(LEAN_LIMIT)
    if name is None:
        raise ModuleNotFoundError(
            "TensorRT is not installed. Install roideploy with the 'tensorrt' or the "
            "'tensorrt-rtx' extra."
        )
    return name


def load(packages: tuple[str, ...] = RUNTIMES) -> ModuleType:
    trt = importlib.import_module(expect_installed(packages))
    least = (1, 7) if "rtx" in trt.__name__ else (10, 0)
    if tuple(map(int, trt.__version__.split(".")[:2])) < least:
        raise ImportError(
            f"{trt.__name__} is release {trt.__version__}, "
            f"but roideploy's plugins need {least[0]}.{least[1]} or later"
        )
    return trt


def major_version(package: str, version: str) -> int:
    """That of the plugin interface, which TensorRT-RTX 1 shares with TensorRT 11."""
    return 11 if "rtx" in package else int(version.partition(".")[0])


def plugin_library(major: int, static: bool = False) -> Path | None:
    """The C++ plugins, if they were built. The static ones register themselves when opened."""
    return find_library(f"roideploy_trt{major}_static" if static else f"roideploy_trt{major}")


def expect_library(major: int, static: bool = False) -> Path:
    library = plugin_library(major, static)
    if library is None:
        raise FileNotFoundError(
            f"the C++ plugins for TensorRT {major} were not built: install roideploy again with "
            "TensorRT_ROOT set to the folder that holds TensorRT's include/"
        )
    return library


@functools.cache
def _register_stock_plugins(trt: Any) -> None:
    """ONNX's own RoiAlign needs one, and the parser of TensorRT 10 does not register them."""
    if hasattr(trt, "init_libnvinfer_plugins"):  # the lean runtime has none
        trt.init_libnvinfer_plugins(logger(trt), "")


_creators: list[Any] = []  # the registry does not keep the Python ones alive


def register(trt: Any, kind: str | None = None) -> None:
    """`kind` is "c++" or "python". By default it is the first, if that was built."""
    _register_stock_plugins(trt)
    registry = trt.get_plugin_registry()
    if registry.get_creator(next(iter(native.operators())), str(native.VERSION), native.DOMAIN):
        return
    major = major_version(trt.__name__, trt.__version__)
    library = expect_library(major) if kind == "c++" else plugin_library(major)
    if library is not None and kind != "python":
        done = registry.load_library(str(library)) is not None
    else:
        from roideploy._runtime.tensorrt.plugin import make_creators

        _creators.extend(creators := make_creators(trt))
        done = all(registry.register_creator(creator, native.DOMAIN) for creator in creators)
    if not done:
        raise RuntimeError(f"TensorRT did not take the plugins: {' '.join(logger(trt).take())}")
