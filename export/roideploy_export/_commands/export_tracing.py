"""Traces a module or a detector, and gives the check that goes with its graph."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from roideploy._detector.inputs import prepare
from roideploy_export._check.modules import check_module
from roideploy_export._check.progress import Progress
from roideploy_export._check.tally import Tally
from roideploy_export._check.tensors import Arrays
from roideploy_export._check.top_k import TopKChoices, top_k_indices
from roideploy_export._check.variations import variations
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.check import check_detector
from roideploy_export._detectors.check.cases import case_inputs, cases
from roideploy_export._detectors.check.loading import compare_loading
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.examples import ExamplePhotos
from roideploy_export._detectors.export import trace_detector
from roideploy_export._graph.sessions import open_as_declared
from roideploy_export._torch.flat import Dynamic, Flat, Traceable
from roideploy_export._torch.runner import ModuleRunner
from roideploy_export._torch.trace import EXPORTERS, Trace, has_torchscript, trace


@dataclass(frozen=True)
class Traced:
    trace: Trace
    examples: Iterable[Arrays]  # inputs that have the values of real ones
    inputs: Callable[[], Iterator[Arrays]]  # all that the check gives to the graph
    # From the file and the tolerance to what was compared, and the largest difference.
    check: Callable[[Path, float, Progress], tuple[Tally, float | None]]
    description: Description | None = None


def traced_module(
    model: nn.Module,
    args: Any,
    dynamic: Dynamic,
    output_names: Sequence[str] | None,
    exporter: str,
    opset: int,
) -> Traced:
    flat = Flat(model, args)
    axes = flat.dynamic_axes(dynamic)
    original = ModuleRunner(flat)
    outputs = original.outputs(original.example)
    names = [output.name for output in outputs]
    if output_names is not None and len(output_names) != len(names):
        raise ValueError(
            f"got {len(output_names)} output_names, but the model returns {len(names)} tensors"
        )

    def inputs() -> Iterator[Arrays]:
        yield original.example
        yield from (feeds for _, feeds in variations(original.example, axes))

    def check(path: Path, tolerance: float, progress: Progress) -> tuple[Tally, float | None]:
        exported, choices = open_as_declared(path), TopKChoices(path)

        def with_its_choices(feeds: Arrays) -> Arrays:
            return original(feeds, choices(feeds), tolerance)

        following = with_its_choices if top_k_indices(traced.model) else None
        example = original.example
        tally = check_module(original, exported, example, axes, tolerance, progress, following)
        return tally, None if tally.is_empty else tally.largest

    traceable = Traceable(flat, outputs).eval()
    traced = trace(traceable, flat.example, axes, output_names or names, exporter, opset)
    return Traced(traced, [original.example], inputs, check)


def traced_detector(adapter: Adapter, args: Any, trim: bool, exporter: str, opset: int) -> Traced:
    if (dtype := next(adapter.model.parameters()).dtype) != torch.float32:
        raise ValueError(
            f"the detector is {dtype}: give it in float32, and ask for fp16 in the export"
        )
    description = adapter.describe()
    settings = description.settings
    if settings.samples != "float32" and max(settings.mean) > 1:
        raise ValueError(
            f"the model's mean is {max(settings.mean) * settings.white:g}, which is beyond "
            f"{settings.samples}: give the type that it was trained on to --samples"
        )
    examples = ExamplePhotos(args, settings.loading, adapter.input_scaling())

    def inputs() -> Iterator[Arrays]:
        for case in cases(settings, examples):
            yield prepare(settings, case.photos, np.dtype(np.float32))

    def check(path: Path, tolerance: float, progress: Progress) -> tuple[Tally, float | None]:
        loaded = []
        if own_loader := adapter.own_loader(settings):
            progress("checking how files are read")
            loaded = compare_loading(
                settings, own_loader, adapter.request.exif is None, examples.files
            )
        reference = adapter.run_reference
        tally, largest = check_detector(description, reference, examples, path, tolerance, progress)
        tally.add(loaded)
        return tally, largest

    traced = trace_detector(description, exporter, opset, trim, adapter.patches)
    return Traced(traced, case_inputs(settings, examples), inputs, check, description)


def expect_no_fixed_branch(traced: Traced, exporter: str, is_checked: bool) -> None:
    """A branch may stay fixed if the check took its other side too, and saw no difference."""
    lines = traced.trace.fixed_lines
    if lines and is_checked:
        reached = traced.trace.branches_that_turn(traced.inputs())
        lines = [line for line in lines if line not in reached]
    if not lines:
        return
    more = f" (and {len(lines) - 1} more lines)" if len(lines) > 1 else ""
    other = "try the dynamo exporter, which knows the fixed sizes, " if exporter != "dynamo" else ""
    raise ValueError(
        f"{lines[0]}{more}. No check shows that the file is right for other inputs. Write that "
        f"as arithmetic on tensors, {other}or add --allow-fixed-branches "
        "(allow_fixed_branches=True) if your inputs never change the outcome"
    )


def usable_exporter(exporter: str, model: nn.Module) -> str:
    if exporter not in EXPORTERS:
        raise ValueError(f"exporter is {exporter!r}, but must be 'dynamo' or 'torchscript'")
    if exporter == "dynamo" and has_torchscript(model):
        message = "the model holds TorchScript, so the torchscript exporter is used"
        warnings.warn(message, stacklevel=1)
        return "torchscript"
    return exporter
