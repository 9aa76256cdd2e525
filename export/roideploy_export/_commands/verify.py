"""Runs two models on the same inputs, and compares their outputs and their times."""

import dataclasses
import functools
from collections.abc import Sequence

from roideploy._core.extras import require
from roideploy._detector.settings import PHOTO_INPUT, Settings
from roideploy._runtime.runner import runtime_of
from roideploy._runtime.session import CPU
from roideploy_export._check.end_to_end import PreparingRunner, comparable, settings_of
from roideploy_export._check.examples import read_examples
from roideploy_export._check.runs import (
    ComparedModel,
    Comparison,
    compare_and_time,
    open_to_compare,
)
from roideploy_export._check.synthetic_inputs import synthetic_inputs
from roideploy_export._check.tensors import tolerance_for
from roideploy_export._graph.model_file import load_model
from roideploy_export._graph.nodes import has_halves


def _provider(text: str) -> str:
    known: list[str] = require("onnxruntime").get_available_providers()
    for name in (*known, "CUDAExecutionProvider"):
        if name.lower() in (text.lower(), f"{text.lower()}executionprovider"):
            return name
    raise ValueError(f"ONNX Runtime has no provider {text!r} here; it has {', '.join(known)}")


def _on_photos(compared: ComparedModel, otherwise: Settings) -> ComparedModel:
    settings = settings_of(compared.runner, otherwise)
    runner, timed = compared.runner, compared.timed
    if not settings.end_to_end:
        runner, timed = PreparingRunner(runner, settings), PreparingRunner(timed, settings)
    return ComparedModel(compared.name, runner, timed, functools.partial(comparable, settings))


def verify(
    paths: tuple[str, str], provider: str, examples: Sequence[str], tolerance: float | None
) -> Comparison:
    provider = _provider(provider)
    if not runtime_of(paths[0]).reads_onnx:
        raise ValueError(f"{paths[0]} is an engine: give the ONNX file first")
    models = [load_model(path) for path in paths if runtime_of(path).reads_onnx]
    first, second = (open_to_compare(path, path, provider) for path in paths)
    half_inputs = any("float16" in dtype.name for dtype in second.runner.dtypes.values())
    half = half_inputs or any(map(has_halves, models))
    # A GPU multiplies float32 with the 10 bits of TF32.
    on_cpu = provider == CPU and runtime_of(paths[1]).runs_on_cpu
    tolerance = tolerance_for(tolerance, half, tf32=not on_cpu)
    model, settings = models[0], Settings.from_metadata(first.runner.metadata)
    if settings and (settings.end_to_end or PHOTO_INPUT in second.runner.dtypes):
        first, second = _on_photos(first, settings), _on_photos(second, settings)
        model = model if settings.end_to_end else models[-1]
        model.metadata_props.update(dataclasses.replace(settings, end_to_end=True).to_metadata())
    if examples:
        return compare_and_time(first, second, read_examples(model, examples), tolerance)
    return compare_and_time(first, second, [(None, synthetic_inputs(model))], tolerance)
