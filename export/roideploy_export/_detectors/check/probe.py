"""Runs an exported detector whole, or with the values between its stages laid open."""

import dataclasses
import functools
from pathlib import Path

from roideploy._detector.settings import Settings
from roideploy._runtime.runner import Runner, cast_feeds
from roideploy_export._check.tensors import MismatchError
from roideploy_export._detectors.reference import Stages
from roideploy_export._graph import plain, stages
from roideploy_export._graph.model_file import data_files, load_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._graph.sessions import Change, open_as_declared, release_unused_memory

# Each session has its own copy of the weights. A larger file is opened for each run.
_MAX_BYTES_KEPT_OPEN = 2**25


def _run(runner: Runner, feeds: Stages, optional: Stages | None = None) -> Stages:
    try:
        outputs = runner({**cast_feeds(runner, feeds), **(optional or {})})
    except Exception as error:
        raise MismatchError(f"the file fails: {error}") from None
    return {name.removeprefix(stages.PREFIX): array for name, array in outputs.items()}


class Probe:
    """Of an end-to-end file, it runs the plain graph inside, unless a method says otherwise."""

    def __init__(self, path: Path) -> None:
        self._path, model = path, load_model(path)
        settings = Settings.from_metadata(model.metadata_props)
        if settings is None:
            raise MismatchError("the file lacks a detector's settings")
        self.is_half = has_halves(model)
        self.is_end_to_end = settings.end_to_end
        self.settings = dataclasses.replace(settings, end_to_end=False)
        size = sum(file.stat().st_size for file in (path, *data_files(model)))
        self._is_large = size > _MAX_BYTES_KEPT_OPEN
        self._sessions: dict[tuple[Change, ...], Runner] = {}

    def _run_plain(self, feeds: Stages, *changes: Change) -> Stages:
        return self._run_changed((plain.unwrap, *changes) if self.is_end_to_end else changes, feeds)

    def _run_changed(
        self, changes: tuple[Change, ...], feeds: Stages, optional: Stages | None = None
    ) -> Stages:
        session = self._sessions.get(changes) or open_as_declared(self._path, *changes)
        if not self._is_large:
            self._sessions[changes] = session
            return _run(session, feeds, optional)
        release_unused_memory()
        outputs = _run(session, feeds, optional)
        del session
        release_unused_memory()
        return outputs

    @functools.cached_property
    def _ends(self) -> Runner:
        """It has no weights, and so is always kept."""
        return open_as_declared(self._path, plain.keep_ends)

    def run(self, feeds: Stages) -> Stages:
        """The outputs, with nothing laid open."""
        return self._run_plain(feeds)

    def run_exposed(self, feeds: Stages) -> Stages:
        """Those, and what passed between its stages."""
        return self._run_plain(feeds, stages.expose)

    def run_stages(self, inputs: Stages) -> Stages:
        """What each stage computes from the given outputs of the stages before it."""
        return self._run_plain(inputs, stages.cut)

    def run_heads(self, inputs: Stages) -> Stages:
        """The same for the stages from the box heads on."""
        return self._run_plain(inputs, stages.cut, stages.keep_heads)

    def run_ends(self, inputs: Stages) -> Stages:
        """An end-to-end file without its plain graph."""
        return _run(self._ends, inputs)

    def run_written(self, feeds: Stages, optional: Stages) -> Stages:
        """The whole file, as it was written."""
        return self._run_changed((), feeds, optional)
