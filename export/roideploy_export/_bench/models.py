"""Times a user's own files and engines, from a photo to its detections."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.given_boxes import box_feeds, example_boxes
from roideploy._detector.opening import open_detector
from roideploy._detector.pipeline import Pipeline, Tensors
from roideploy._detector.settings import Settings
from roideploy._runtime import openvino
from roideploy._runtime.runner import (
    FileRunner,
    Runner,
    cast_feeds,
    open_model,
    runtime_of,
)
from roideploy._runtime.session import CPU, CUDA, Provider
from roideploy._runtime.tuned import Tuned, as_tuned
from roideploy_export._bench.measure import PAUSE
from roideploy_export._bench.stages import stage_shares
from roideploy_export._check.examples import read_examples
from roideploy_export._check.synthetic_inputs import synthetic_inputs
from roideploy_export._check.tensors import Arrays
from roideploy_export._graph.model_file import load_model
from roideploy_export._io.arrays import is_archive, read_example
from roideploy_export._io.photos import examples_at, spread, synthetic_photo_for
from roideploy_export._io.table import tracked

READING, PREPARING, GRAPH, FINISHING = "reading the photo", "resizing", "graph", "finishing"

_MAX_EXAMPLES = 50
_ROUNDS = 5
_LEAST_RUNS = 2  # in a round

_clock = time.perf_counter

Step = tuple[str, Callable[[Any], Any]]  # its name, and what makes the next one's input


@dataclass(frozen=True)
class Timing:
    model: str
    runtime: str
    device: str
    threads: int | None
    runs: int
    median_ms: float
    p95_ms: float
    detections: float | None  # the mean for a photo
    shares: dict[str, float]  # of the time, by stage


@dataclass
class _Subject:
    path: str
    runtime: str
    runner: FileRunner
    examples: Sequence[Any]
    steps: Sequence[Step]
    seconds: list[list[float]] = field(default_factory=list)  # by run and by step
    counts: list[int] = field(default_factory=list)

    def run(self, example: Any) -> None:
        value, moments = example, [_clock()]
        for _, step in self.steps:
            value = step(value)
            moments.append(_clock())
        self.seconds.append(np.diff(moments).tolist())
        if self.steps[-1][0] == FINISHING:
            self.counts.append(len(value["scores"]))

    def feeds(self, example: Any) -> Arrays:
        for _, step in itertools.takewhile(lambda step: step[0] != GRAPH, self.steps):
            example = step(example)
        if not isinstance(example, Tensors):
            return dict(example)
        settings = Settings.from_metadata(self.runner.metadata)
        if settings is None or example.boxes is None:
            return example.arrays
        return {**example.arrays, **box_feeds(settings, [example.boxes], [example.photo_size])}


def _detector_steps(pipeline: Pipeline, reads: bool) -> list[Step]:
    def prepare(pixels: Array) -> Tensors:
        settings, size = pipeline.settings, pixels.shape[:2]
        return pipeline.prepare(
            pixels, example_boxes(settings, size) if settings.takes_boxes else None
        )

    steps: list[Step] = [
        (READING, pipeline.read),
        (PREPARING, prepare),
        (GRAPH, lambda inputs: pipeline.run(pipeline.stack([inputs]))[0]),
        (FINISHING, pipeline.finish),
    ]
    return steps if reads else steps[1:]


def _arrays_for_engine(path: str, runner: Runner, files: Sequence[Path]) -> list[Arrays]:
    if not files or not all(map(is_archive, files)):
        raise ValueError(
            f"{path} is not a detector, so it needs its inputs: give --example FILE.npz"
        )
    examples: list[Arrays] = []
    for file in files:
        given = read_example(file)
        arrays = dict(zip(runner.dtypes, given, strict=False)) if isinstance(given, list) else given
        if len(given) != len(runner.dtypes) or arrays.keys() != runner.dtypes.keys():
            raise ValueError(f"{file} must hold the model's inputs: {', '.join(runner.dtypes)}")
        examples.append(arrays)
    return examples


def _open(
    path: str,
    running: Tuned,
    files: Sequence[Path],
    providers: Sequence[Provider] | None,
    threads: int | None,
) -> _Subject:
    runtime = runtime_of(path, running.runtime)
    model = load_model(path) if runtime.reads_onnx else None
    on_photos = not any(map(is_archive, files))
    resizes = bool(on_photos and model and Settings.from_metadata(model.metadata_props))
    runner = (open_detector if resizes else open_model)(
        path, providers, threads=threads, runtime=runtime.name, precision=running.precision
    )
    is_bfloat16 = running.precision == "bfloat16" and openvino.has_bfloat16()
    label = runtime.name + (" in bfloat16" if is_bfloat16 else "")
    if on_photos and (settings := Settings.from_metadata(runner.metadata)):
        pipeline = Pipeline(path, runner, threads=threads, exif=settings.loading.with_any_turn.exif)
        photos: Sequence[Any] = files or [synthetic_photo_for(settings, 480, 640)]
        return _Subject(path, label, runner, photos, _detector_steps(pipeline, bool(files)))
    if model is None:
        examples = _arrays_for_engine(path, runner, files)
    else:
        examples = [arrays for _, arrays in read_examples(model, list(map(str, files)))]
        examples = examples or [synthetic_inputs(model)]
    return _Subject(
        path, label, runner, [cast_feeds(runner, e) for e in examples], [(GRAPH, runner)]
    )


def _timing(subject: _Subject, threads: int | None) -> Timing:
    runner, seconds = subject.runner, np.array(subject.seconds)
    shares: dict[str, float] = {}
    for (name, _), share in zip(subject.steps, seconds.sum(0) / seconds.sum(), strict=True):
        parts = {name: 1.0}
        if name == GRAPH and runner.providers == [CPU]:  # a GPU's nodes only start their work
            feeds = [subject.feeds(example) for example in spread(subject.examples, _ROUNDS)]
            parts = stage_shares(subject.path, feeds, threads or 0) or parts
        shares |= {stage: float(share * part) for stage, part in parts.items()}
    median, p95 = 1000 * np.percentile(seconds.sum(1), [50, 95])
    device = "cuda" if runner.gpu else "cpu"
    detections = float(np.mean(subject.counts)) if subject.counts else None
    return Timing(
        subject.path,
        subject.runtime,
        device,
        threads,
        len(seconds),
        median,
        p95,
        detections,
        shares,
    )


def _ways_to_run(
    path: str, runtimes: Sequence[str | None], precision: str | None, device: str | None
) -> list[Tuned]:
    if not runtime_of(path).reads_onnx:
        return [Tuned()]
    names = dict.fromkeys(
        name or ("onnxruntime" if device == "cuda" else None) for name in runtimes
    )
    # Beside OpenVINO, ONNX Runtime keeps the file's own precision.
    return [
        as_tuned(path, name, precision if name == "openvino" or len(names) == 1 else None)
        for name in names
    ]


def time_models(
    paths: Sequence[str],
    runtimes: Sequence[str | None],
    precision: str | None,
    examples: Sequence[str],
    device: str | None,
    threads: int | None,
    seconds: float,
) -> list[Timing]:
    """They take turns, so that a noisy machine slows them alike. An engine ignores `runtimes`."""
    for path in paths:
        if device == "cpu" and not runtime_of(path).runs_on_cpu:
            raise ValueError(f"{path} is an engine, which cannot run on a CPU")
    files = spread(examples_at(examples), _MAX_EXAMPLES)
    providers = {"cpu": [CPU], "cuda": [CUDA]}[device] if device else None
    subjects = [
        _open(path, running, files, providers, threads)
        for path in paths
        for running in _ways_to_run(path, runtimes, precision, device)
    ]
    for subject in subjects:
        subject.run(subject.examples[0])
        subject.seconds.clear()
        subject.counts.clear()
    for subject in tracked(subjects * _ROUNDS, "Timing"):
        if len(subjects) > 1:
            time.sleep(PAUSE)
        enough = len(subject.seconds) + _LEAST_RUNS
        deadline = time.perf_counter() + seconds / _ROUNDS
        while len(subject.seconds) < enough or time.perf_counter() < deadline:
            subject.run(subject.examples[len(subject.seconds) % len(subject.examples)])
    return [_timing(subject, threads) for subject in subjects]
