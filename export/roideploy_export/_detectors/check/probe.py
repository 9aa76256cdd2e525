"""Runs an exported detector whole, or with the values between its stages laid open."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx_ir as ir

from roideploy._detector.settings import Settings
from roideploy._runtime.runner import Runner, SessionRunner, cast_feeds
from roideploy._runtime.session import CPU
from roideploy_export._check.tensors import MismatchError
from roideploy_export._detectors.reference import Stages
from roideploy_export._graph import plain, stages
from roideploy_export._graph.model_file import load_model, save_model


def _run(runner: Runner, feeds: Stages, optional: Stages | None = None) -> Stages:
    try:
        outputs = runner({**cast_feeds(runner, feeds), **(optional or {})})
    except Exception as error:
        raise MismatchError(f"the file fails: {error}") from None
    return {name.removeprefix(stages.PREFIX): array for name, array in outputs.items()}


class Probe:
    """Of an end-to-end file, it runs the plain graph inside, unless a method says otherwise."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written = SessionRunner(path, [CPU])
        settings = Settings.from_metadata(self._written.metadata)
        if settings is None:
            raise MismatchError("the file lacks a detector's settings")
        self.is_end_to_end = settings.end_to_end
        self.settings = dataclasses.replace(settings, end_to_end=False)

    def _open(self, *changes: Callable[[ir.Model], None]) -> Runner:
        model = load_model(self._path)
        for change in changes:
            change(model)
        with tempfile.TemporaryDirectory() as folder:
            save_model(model, Path(folder, "probe.onnx"))
            return SessionRunner(Path(folder, "probe.onnx"), [CPU])

    @functools.cached_property
    def _whole(self) -> Runner:
        return self._open(plain.unwrap) if self.is_end_to_end else self._written

    @functools.cached_property
    def _ends(self) -> Runner:
        return self._open(plain.keep_ends)

    @functools.cached_property
    def _exposed(self) -> Runner:
        return self._open(plain.unwrap, stages.expose)

    @functools.cached_property
    def _cut(self) -> Runner:
        return self._open(plain.unwrap, stages.cut)

    def run(self, feeds: Stages) -> Stages:
        """The outputs, with nothing laid open."""
        return _run(self._whole, feeds)

    def run_exposed(self, feeds: Stages) -> Stages:
        """Those, and what passed between its stages."""
        return _run(self._exposed, feeds)

    def run_stages(self, inputs: Stages) -> Stages:
        """What each stage computes from the given outputs of the stages before it."""
        return _run(self._cut, inputs)

    def run_ends(self, inputs: Stages) -> Stages:
        """An end-to-end file without its plain graph."""
        return _run(self._ends, inputs)

    def run_written(self, feeds: Stages, optional: Stages) -> Stages:
        """The whole file, as it was written."""
        return _run(self._written, feeds, optional)
