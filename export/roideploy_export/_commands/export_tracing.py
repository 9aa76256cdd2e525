"""Traces a module or a detector, and gives the check that goes with its graph."""

import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from roideploy_export._check.modules import check_module
from roideploy_export._check.tally import Tally
from roideploy_export._detectors.adapters import Adapter, Limits
from roideploy_export._detectors.check import check_detector
from roideploy_export._detectors.check.cases import case_inputs, example_photos
from roideploy_export._detectors.export import trace_detector
from roideploy_export._graph.sessions import open_as_declared
from roideploy_export._passes.half import Examples
from roideploy_export._torch.flat import Dynamic, Flat, Traceable
from roideploy_export._torch.runner import ModuleRunner
from roideploy_export._torch.trace import EXPORTERS, has_torchscript, trace

# From the file and the tolerance to what was compared, and the largest difference.
Check = Callable[[Path, float], tuple[Tally, float | None]]


def traced_module(
    model: nn.Module,
    args: Any,
    dynamic: Dynamic,
    output_names: Sequence[str] | None,
    exporter: str,
    opset: int,
) -> tuple[ir.Model, Examples, Check]:
    flat = Flat(model, args)
    axes = flat.dynamic_axes(dynamic)
    original = ModuleRunner(flat)
    outputs = original.outputs(original.example)
    names = [output.name for output in outputs]
    if output_names is not None and len(output_names) != len(names):
        raise ValueError(
            f"got {len(output_names)} output_names, but the model returns {len(names)} tensors"
        )
    traceable = Traceable(flat, outputs).eval()
    graph = trace(traceable, flat.example, axes, output_names or names, exporter, opset)

    def check(path: Path, tolerance: float) -> tuple[Tally, float | None]:
        exported = open_as_declared(path)
        tally = check_module(original, exported, original.example, axes, tolerance)
        return tally, None if tally.is_empty else tally.largest

    return graph, [original.example], check


def traced_detector(
    adapter: Adapter,
    model: nn.Module,
    config: Any,
    args: Any,
    trim: bool,
    class_names: Sequence[str] | None,
    exporter: str,
    opset: int,
) -> tuple[ir.Model, Examples, Check]:
    if (dtype := next(model.parameters()).dtype) != torch.float32:
        raise ValueError(
            f"the detector is {dtype}: give it in float32, and ask for fp16 in the export"
        )
    config = adapter.configure(model, config, Limits())
    description = adapter.describe(model, config, class_names)
    examples = example_photos(args, description.settings.photo_channels, description.white)
    with adapter.patches():
        graph = trace_detector(description, exporter, opset, trim)
    reference = functools.partial(adapter.run_reference, model, config)
    inputs = case_inputs(description.settings, examples)
    return graph, inputs, functools.partial(check_detector, description, reference, examples)


def usable_exporter(exporter: str, model: nn.Module) -> str:
    if exporter not in EXPORTERS:
        raise ValueError(f"exporter is {exporter!r}, but must be 'dynamo' or 'torchscript'")
    if exporter == "dynamo" and has_torchscript(model):
        message = "the model holds TorchScript, so the torchscript exporter is used"
        warnings.warn(message, stacklevel=1)
        return "torchscript"
    return exporter
