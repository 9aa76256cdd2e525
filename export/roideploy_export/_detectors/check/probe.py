"""Runs an exported detector whole, or with the values between its stages laid open."""

import dataclasses
import functools
from pathlib import Path

from roideploy._detector.settings import Settings
from roideploy._runtime.runner import Runner, cast_feeds
from roideploy_export._check.tensors import MismatchError
from roideploy_export._detectors.reference import Stages
from roideploy_export._graph import plain, stages
from roideploy_export._graph.model_file import load_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._graph.sessions import open_as_declared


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
        self.is_half = has_halves(load_model(path))
        written = open_as_declared(path)
        settings = Settings.from_metadata(written.metadata)
        if settings is None:
            raise MismatchError("the file lacks a detector's settings")
        self.is_end_to_end = settings.end_to_end
        self.settings = dataclasses.replace(settings, end_to_end=False)
        self._whole = open_as_declared(path, plain.unwrap) if self.is_end_to_end else written

    @functools.cached_property
    def _ends(self) -> Runner:
        return open_as_declared(self._path, plain.keep_ends)

    @functools.cached_property
    def _exposed(self) -> Runner:
        return open_as_declared(self._path, plain.unwrap, stages.expose)

    @functools.cached_property
    def _cut(self) -> Runner:
        return open_as_declared(self._path, plain.unwrap, stages.cut)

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
        """The whole file, as it was written. It is run too seldom to be kept open."""
        return _run(open_as_declared(self._path), feeds, optional)
