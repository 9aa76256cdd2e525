"""Runs two files on the same inputs, and compares their outputs and their times."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roideploy._detector.settings import Settings
from roideploy._runtime.runner import Runner, cast_feeds, open_model, runtime_of
from roideploy._runtime.session import CPU
from roideploy_export._check.end_to_end import reconciled
from roideploy_export._check.outputs import compare_outputs
from roideploy_export._check.tally import Tally
from roideploy_export._check.tensors import Arrays, Difference, MismatchError
from roideploy_export._check.timing import median_times
from roideploy_export._graph.model_file import load_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._graph.sessions import open_as_declared
from roideploy_export._io.files import StrPath

_FREE_SETTINGS = {  # in which two files may differ
    # An engine sets its own limits.
    "max_batch",
    "max_given_boxes",
    # Either kind of graph is compared on photos.
    "end_to_end",
    # No graph reads EXIF tags or lays tiles.
    "exif",
    "tile",
    "overlap",
    # The graphs' results show their thresholds, which older files do not record.
    "score_threshold",
    "nms_threshold",
    "nms_across_classes",
}


class CannotRunError(RuntimeError):
    pass


@dataclass(frozen=True)
class ComparedModel:
    name: str
    runner: Runner
    timed: Runner  # the file as it is, where `runner` is a copy that rounds its float16 values
    # From the inputs and the outputs to what is compared.
    view: Callable[[Arrays, Arrays], Arrays] = lambda _, outputs: outputs

    def run(self, inputs: Arrays) -> Arrays:
        taken = self.runner.dtypes
        if taken.keys() != inputs.keys():
            raise ValueError(f"{self.name} takes {', '.join(taken)}, and not {', '.join(inputs)}")
        try:
            outputs = self.view(inputs, self.runner(cast_feeds(self.runner, inputs)))
        except Exception as error:
            raise CannotRunError(f"{self.name} fails on the inputs: {error}") from None
        return {name: np.asarray(value) for name, value in outputs.items()}


def open_to_compare(name: str, path: StrPath, provider: str = CPU) -> ComparedModel:
    written = open_model(path, [provider])
    if written.providers != [CPU] or not has_halves(load_model(path)):
        return ComparedModel(name, written, written)
    return ComparedModel(name, open_as_declared(path), written)


@dataclass(frozen=True)
class Comparison:
    tally: Tally
    tolerance: float
    times: Sequence[tuple[str, float]]  # each model's name, and its milliseconds

    def expect_same(self) -> None:
        if fault := self.tally.first_fault:
            raise MismatchError(f"the models disagree: {fault}")


def _compare_settings(first: ComparedModel, second: ComparedModel) -> list[Difference]:
    """They decide a detector's results as much as its graph does."""
    ours, theirs = (Settings.from_metadata(model.runner.metadata) for model in (first, second))
    if ours and not theirs and runtime_of(second.name).reads_onnx:  # trtexec keeps no metadata
        return [Difference("the settings", 1, np.inf, fault=f"are missing from {second.name}")]
    if ours is None or theirs is None:
        return []
    wanted, found = dataclasses.asdict(ours), dataclasses.asdict(theirs)
    names = [name for name in wanted if name not in _FREE_SETTINGS and wanted[name] != found[name]]
    return [
        Difference(f"the setting {name}", 1, np.inf, fault="differs")
        for name in names
        if name != "class_names" or (wanted[name] and found[name])  # an engine may lose those
    ]


def _compare(
    first: ComparedModel, second: ComparedModel, inputs: Arrays, tolerance: float
) -> list[Difference]:
    expected, found = reconciled(first.run(inputs), second.run(inputs), tolerance)
    if len(expected) != len(found):
        raise MismatchError(
            f"{first.name} has {len(expected)} outputs, and {second.name} {len(found)}"
        )
    if expected.keys() != found.keys():
        found = dict(zip(expected, found.values(), strict=True))
    feeds = cast_feeds(first.runner, inputs)
    return compare_outputs(first.run, feeds, expected, {n: found[n] for n in expected}, tolerance)


def compare_and_time(
    first: ComparedModel,
    second: ComparedModel,
    examples: Iterable[tuple[Path | None, Arrays]],
    tolerance: float,
) -> Comparison:
    """It stops at the first example on which they disagree, and times the last that it ran."""
    tally = Tally()
    tally.add(_compare_settings(first, second))
    for path, inputs in examples:
        for found in _compare(first, second, inputs, tolerance):
            fault = f"{found.fault}, on {path}" if found.fault and path else found.fault
            tally.add([dataclasses.replace(found, fault=fault)])
        if tally.first_fault:
            break
    runs = {
        key: functools.partial(model.timed, cast_feeds(model.timed, inputs))
        for key, model in (("first", first), ("second", second))
    }
    times = median_times(runs, seconds=0.5, pause=0.1)
    named_times = [(first.name, times["first"]), (second.name, times["second"])]
    return Comparison(tally, tolerance, named_times)
