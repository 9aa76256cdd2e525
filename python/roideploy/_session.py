"""ONNX Runtime sessions that know roideploy's operators."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from roideploy._extras import require
from roideploy._libraries import ort_library_path

if TYPE_CHECKING:
    import onnx
    import onnxruntime

Provider = str | tuple[str, dict[str, Any]]

CPU = "CPUExecutionProvider"

# ONNX Runtime refuses options on which a library was registered twice.
_registered: weakref.WeakSet[onnxruntime.SessionOptions] = weakref.WeakSet()


def session(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    sess_options: onnxruntime.SessionOptions | None = None,
    providers: Sequence[Provider] | None = None,
    **kwargs: Any,
) -> onnxruntime.InferenceSession:
    """Opens an `onnxruntime.InferenceSession`, with the same arguments, that runs our nodes."""
    ort = require("onnxruntime")
    if isinstance(model, str | os.PathLike):
        model = os.fspath(model)
        if not os.path.isfile(model):
            raise FileNotFoundError(f"there is no model file {model}")
    elif not isinstance(model, bytes):
        model = model.SerializeToString()
    options = ort.SessionOptions() if sess_options is None else sess_options
    if options not in _registered:
        options.register_custom_ops_library(ort_library_path())
        _registered.add(options)
    return ort.InferenceSession(model, options, providers or [CPU], **kwargs)
