"""Finds the compiled libraries."""

import sys
from pathlib import Path

from roideploy._core.platform import library_name


def find_library(name: str) -> Path | None:
    # An editable install spreads the package over two folders.
    paths = (
        Path(folder, "lib", library_name(name)) for folder in sys.modules["roideploy"].__path__
    )
    return next((path for path in paths if path.is_file()), None)


def library_path(name: str) -> str:
    path = find_library(name)
    if path is None:
        raise FileNotFoundError(
            f"{library_name(name)} is missing. Install roideploy with pip to build it."
        )
    return str(path)


def ort_library_path() -> str:
    """Finds the library that adds roideploy's operators to ONNX Runtime.

    `roideploy.session` registers it for you. It needs no other file of roideploy's, so you can copy
    it to a program in any language.

    Returns:
        The path of `libroideploy_ort.so`, or on Windows of `roideploy_ort.dll`.

    Raises:
        FileNotFoundError: The package was not built, as in a checkout that pip has not installed.

    Examples:
        >>> import onnxruntime, roideploy
        >>> options = onnxruntime.SessionOptions()
        >>> options.register_custom_ops_library(roideploy.ort_library_path())
        >>> session = onnxruntime.InferenceSession("model.onnx", options)
    """
    return library_path("roideploy_ort")
