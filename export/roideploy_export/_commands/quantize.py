"""Writes a model in int8, if that loses little enough."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.extras import require
from roideploy._detector.settings import Settings
from roideploy._photos import as_pixels
from roideploy._runtime.runner import cast_feeds, open_model, runtime_of
from roideploy._runtime.session import CPU
from roideploy_export._check.agreement import Agreement
from roideploy_export._check.examples import read_examples
from roideploy_export._check.tensors import Arrays, MismatchError
from roideploy_export._commands.evaluate import Evaluation, Rules, open_candidate
from roideploy_export._graph import nodes, plain
from roideploy_export._graph.model_file import data_files, load_model, save_model
from roideploy_export._io.arrays import is_archive
from roideploy_export._io.files import expect_distinct_model, expect_writable, staged
from roideploy_export._io.photos import examples_at, spread
from roideploy_export._io.provenance import note_later_step
from roideploy_export._io.table import tracked
from roideploy_export._passes.int8 import (
    Calibration,
    FoldingPass,
    IntegerFormsPass,
    Plan,
    QuantizePass,
)
from roideploy_export._passes.portable import lowered_nodes

MAX_AP_LOSS, MAX_SHARE_OF_AP, MAX_DISAGREEMENT = 0.02, 0.1, 0.15
_INTEGER_NODES = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True)
class Request:
    model: str
    output: str
    examples: Sequence[str]  # photos, .npz files, and folders of either
    annotations: str | None
    rules: Rules  # by which those are scored
    for_cpu: bool
    keep_float: Sequence[str]
    max_loss: float | None
    check: bool
    threads: int | None
    exif: str | None = None  # for the annotated photos, in place of the model's rule


@dataclass(frozen=True)
class Figure:
    name: str
    original: float
    int8: float
    max_loss: float

    @property
    def loss(self) -> float:
        return self.original - self.int8


class Listener(Protocol):
    """Hears of each step as it ends, so also of those before a refusal."""

    def quantized(self, layers: int, of_layers: int, examples: int) -> None: ...
    def checked(self, figures: Sequence[Figure]) -> None: ...


def _expect_quantiser() -> None:
    version = require("onnxruntime").__version__
    if tuple(map(int, version.split(".")[:2])) < (1, 20):  # whose own needs an old release of onnx
        raise RuntimeError(f"quantising needs ONNX Runtime 1.20 or later, and this is {version}")


def _load(path: str) -> ir.Model:
    if not runtime_of(path).reads_onnx:
        raise ValueError(f"{path} is an engine: quantise the ONNX file, and build that")
    model = load_model(path)
    if any(node.op_type in _INTEGER_NODES for node in nodes.all_nodes(model)):
        raise ValueError(f"{path} is quantised already")
    if nodes.has_halves(model):
        raise ValueError(f"{path} is in half precision: quantise an export in float32")
    nodes.check_ours(model)
    return model


def _readable(model: ir.Model, files: Sequence[Path], task: str) -> Iterator[tuple[Path, Arrays]]:
    """A photo that cannot be read is left out, unless all are."""
    errors = []
    for file in tracked(files, task):
        try:
            (example,) = read_examples(model, [str(file)])
        except ValueError as error:
            if is_archive(file):
                raise
            errors.append(error)
        else:
            yield example
    if len(errors) == len(files):
        raise errors[0]
    for left_out in errors:
        warnings.warn(f"{left_out}. It is left out", stacklevel=1)


def _to_int8(
    given: ir.Model, files: Sequence[Path], request: Request, listener: Listener
) -> tuple[ir.Model, list[Path]]:
    """Also the files that could be read."""
    passes.NameFixPass()(given)
    lowered = lowered_nodes(given)
    untouched = {str(node.name) for node in given.graph if node in lowered}
    model = FoldingPass()(given).model
    untouched |= {str(node.name) for node in model.graph if plain.PREFIX in str(node.name)}
    if request.for_cpu:
        IntegerFormsPass(untouched)(model)
    plan = Plan(model, request.for_cpu, request.keep_float, untouched)
    if not plan.layers:
        raise ValueError(
            f"{request.model} has no convolution or dense layer to quantise. "
            "One that gives a result itself keeps float32"
        )
    calibration, used = Calibration(model, plan, request.threads), []
    for file, feeds in _readable(given, files, "Calibrating"):
        try:
            calibration.add(feeds)
        except ValueError as error:
            raise ValueError(f"on {file}, {error}") from None
        used.append(file)
    measured, sources = calibration.measurements(), plan.measured_values()
    del calibration  # its session has a copy of the weights
    if unseen := [node for node in plan.nodes() if sources[node.outputs[0]] not in measured.ranges]:
        count = len(plan.layers.intersection(unseen))
        message = f"no box of any example reached {count} layers, so those keep float32"
        warnings.warn(message, stacklevel=1)
        plan.leave_out(unseen)
    listener.quantized(len(plan.layers), len(plan.all_layers), len(used))
    return QuantizePass(plan, measured)(model).model, used


def _average_precisions(evaluation: Evaluation, draft: Path, request: Request) -> list[Figure]:
    original, int8 = (
        evaluation.score(
            open_candidate(path, name, providers=[CPU], threads=request.threads, exif=request.exif)
        )
        for path, name in ((request.model, request.model), (draft, request.output))
    )
    pairs = {
        kind: (precision.figures["AP"], int8.precisions[kind].figures["AP"])
        for kind, precision in original.precisions.items()
    }
    return [
        Figure(f"{kind} AP", a, b or 0, min(MAX_AP_LOSS, a * MAX_SHARE_OF_AP))
        for kind, (a, b) in pairs.items()
        if a is not None
    ]


def _agreements(
    model: ir.Model, files: Sequence[Path], draft: Path, request: Request
) -> list[Figure]:
    paths, settings = (request.model, draft), Settings.from_metadata(model.metadata_props)
    with contextlib.closing(Agreement()) as agreement:
        if settings and not any(map(is_archive, files)):
            both = [open_candidate(p, providers=[CPU], threads=request.threads) for p in paths]
            for file in tracked(files, "Checking"):
                pixels = as_pixels(file, settings.loading.with_any_turn)
                agreement.add_detections(*(candidate.detect(pixels) for candidate in both))
        else:
            runners = [open_model(p, [CPU], threads=request.threads) for p in paths]
            for _, feeds in _readable(model, files, "Checking"):
                agreement.add_outputs(*(run(cast_feeds(run, feeds)) for run in runners))
        figures = agreement.figures()
    return [
        Figure(f"agreement of {name}", 1, value, MAX_DISAGREEMENT)
        for name, value in figures.items()
    ]


def _expect_little_loss(figures: Sequence[Figure], listener: Listener) -> None:
    if not any(figure.original for figure in figures):
        raise ValueError(
            "the original finds nothing in these examples, so no loss could show and nothing was "
            "written. Give examples in which it does, or add --no-check"
        )
    listener.checked(figures)
    worst = max(figures, key=lambda figure: figure.loss - figure.max_loss)
    if worst.loss > worst.max_loss:
        raise MismatchError(
            f"int8 loses {worst.loss:.3f} in the {worst.name}, more than {worst.max_loss:.3g}, so "
            "nothing was written. Try more examples, --keep-float, or a greater --max-loss"
        )


def quantize(request: Request, listener: Listener) -> None:
    _expect_quantiser()
    model = _load(request.model)
    data, files = data_files(model), examples_at(request.examples)
    expect_distinct_model(request.output, request.model, request.annotations, *data, *files)
    expect_writable(request.output)
    if not Settings.from_metadata(model.metadata_props) and not all(map(is_archive, files)):
        warnings.warn(
            f"{request.model} does not say how its photos are prepared, so it gets plain RGB, from "
            "0 to 1 or as bytes. If it needs them normalised, give .npz files of its inputs",
            stacklevel=1,
        )
    with contextlib.ExitStack() as stack:
        evaluation = None
        if request.annotations and request.check:
            evaluation = Evaluation(request.annotations, Path(request.examples[0]), request.rules)
            stack.callback(evaluation.close)
            evaluation.check([open_candidate(request.model, providers=[CPU])])
        int8, files = _to_int8(model, spread(files, request.rules.limit), request, listener)
        note_later_step(int8.metadata_props, "quantize")
        draft = stack.enter_context(staged(request.output, made_from=[request.model, *data]))
        save_model(int8, draft, external=bool(data))
        if not request.check:
            open_model(draft, [CPU])
            return
        if evaluation:
            figures = _average_precisions(evaluation, draft, request)
        else:
            figures = _agreements(model, files, draft, request)
        if request.max_loss is not None:
            figures = [replace(figure, max_loss=request.max_loss) for figure in figures]
        _expect_little_loss(figures, listener)
