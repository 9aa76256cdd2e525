"""Opens a detector's file, as a CUDA graph where that can be."""

import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from roideploy._core import workers
from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings
from roideploy._runtime.bound import CapturedSession
from roideploy._runtime.outline import follows_only_shapes, metadata_of, outline
from roideploy._runtime.runner import (
    ONNX_RUNTIME,
    FileRunner,
    SessionRunner,
    open_model,
    runtime_of,
)
from roideploy._runtime.session import CUDA, Provider, default_providers, with_options
from roideploy._runtime.tuned import as_tuned

_CAPTURE = "enable_cuda_graph"


def _settings_of_one_shape(path: str | os.PathLike[str]) -> Settings | None:
    """If every photo gives the graph the same shapes, and so the same steps."""
    model = outline(path)
    settings = Settings.from_metadata(metadata_of(model))
    if settings is None or settings.end_to_end or not settings.limits_sizes:
        return None
    least, greatest = settings.size_range()
    return settings if least == greatest and follows_only_shapes(model.graph) else None


def _is_capture_wanted(asked: Any) -> bool:
    """While ONNX Runtime captures, CUDA fails many calls of other threads, such as allocations."""
    if asked is not None:
        return str(asked).lower() in ("1", "true")
    return sum(thread.name != workers.NAME for thread in threading.enumerate()) == 1


def _capture(runner: FileRunner, settings: Settings) -> None:
    if isinstance(runner, SessionRunner) and runner.gpu:
        photo = np.zeros((*settings.usual_size(), settings.photo_channels), np.uint8)
        example = prepare(settings, [photo], runner.dtypes[settings.image_input])
        runner.gpu = CapturedSession(runner.session, runner.gpu.ordinal, example)


def open_detector(
    path: str | os.PathLike[str],
    providers: Sequence[Provider] | None,
    tf32: bool = True,
    options: Any = None,
    *,
    threads: int | None = None,
    runtime: str | None = None,
    precision: str | None = None,
    keeps_sizes: bool = True,
) -> FileRunner:
    """`keeps_sizes` says that photos are resized as the file says."""
    if (runtime or not (providers or options)) and runtime_of(path).reads_onnx:
        runtime, precision = as_tuned(path, runtime, precision)
    if precision not in (None, "float32") or runtime_of(path, runtime) is not ONNX_RUNTIME:
        running: dict[str, Any] = {"threads": threads, "runtime": runtime, "precision": precision}
        return open_model(path, providers, tf32, options, **running)
    (name, own), *others = with_options(providers or default_providers(path))
    # A graph is right only with the buffers that `_capture` binds, so the option never passes by.
    is_wanted, failure = _is_capture_wanted(own.pop(_CAPTURE, None)), ""
    if name == CUDA and is_wanted and keeps_sizes and (settings := _settings_of_one_shape(path)):
        try:
            capturing = [(name, own | {_CAPTURE: "1"}), *others]
            runner = open_model(path, capturing, tf32, options, threads=threads)
            _capture(runner, settings)
            return runner
        except Exception as error:  # one that has nothing to do with the graph comes again below
            failure = str(error)
    chosen = [(name, own), *others]
    runner = open_model(path, chosen, tf32, options, threads=threads, changing_shapes=True)
    if failure:
        warnings.warn(f"no CUDA graph is used: {failure}", RuntimeWarning, stacklevel=3)
    return runner
