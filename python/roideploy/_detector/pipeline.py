"""The steps from a photo to its detections: reading, preparing, running and finishing."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.detections import Detections
from roideploy._detector.graph_threshold import graph_threshold
from roideploy._detector.inputs import prepare
from roideploy._detector.results import finish
from roideploy._detector.rows import live_rows
from roideploy._detector.settings import THRESHOLD_INPUT, Settings, Size
from roideploy._detector.thresholds import ScoreThreshold, Thresholds
from roideploy._photos import Photo, as_pixels
from roideploy._runtime.runner import FileRunner

_MAX_BATCH = 4  # unless an engine has its own


class Tensors(NamedTuple):
    """One photo's inputs to the graph, or its rows of the outputs."""

    arrays: Mapping[str, Array]
    photo_size: Size


def expect_count(name: str, value: Any, least: int = 1) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise ValueError(f"{name} is {value!r}, but must be a whole number from {least} up")


def _with_sizes(
    settings: Settings, runner: FileRunner, min_size: int | None, max_size: int | None
) -> Settings:
    expect_count("min_size", min_size)
    expect_count("max_size", max_size)
    if min_size is None and max_size is None:
        return settings
    sizes = int(min_size or settings.min_size), int(max_size or settings.max_size)
    changed = dataclasses.replace(settings, min_size=sizes[0], max_size=sizes[1])
    greatest, limits = changed.size_range()[1], runner.limits(settings.image_input)[2:]
    again = "export it again with --min-size and --max-size"
    if settings.resize == "none":
        cause = "the model takes each photo at its own size: resize the photos yourself"
    elif settings.fixed_size:
        cause = "the model resizes every photo to one size: export it again with --fixed-size"
    elif settings.end_to_end:
        cause = f"an end-to-end graph resizes the photo itself: {again}"
    elif min_size and min_size > changed.max_size:
        cause = f"the longer side is limited to {changed.max_size}: give a greater max_size"
    elif not all(low <= side <= high for side, (low, high) in zip(greatest, limits, strict=True)):
        cause = (
            f"they give inputs of up to {greatest[0]}×{greatest[1]}, and the model was made for "
            f"{limits[0][1]}×{limits[1][1]}: {again}"
        )
    else:
        return changed
    raise ValueError(f"min_size and max_size cannot be {sizes[0]} and {sizes[1]}, since {cause}")


class Pipeline:
    """`Detector` explains the options."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        runner: FileRunner,
        *,
        score_threshold: ScoreThreshold | None = None,
        masks: str | None = "dense",
        exif: str | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
    ) -> None:
        if masks not in ("dense", "rle", "none", None):
            raise ValueError(f"masks is {masks!r}, but must be 'dense', 'rle' or None")
        settings = Settings.from_metadata(runner.metadata)
        if settings is None:
            raise ValueError(f"{path} is not a detector from `roideploy export`")
        if exif is not None:
            settings = dataclasses.replace(settings, exif=exif)
        self.settings = _with_sizes(settings, runner, min_size, max_size)
        self.runner, self.max_batch = runner, settings.max_batch or _MAX_BATCH
        self._path, self._masks = os.path.abspath(path), masks
        own = None if score_threshold is None else self.file_threshold
        self._thresholds = Thresholds(score_threshold, settings, own)
        self._dtype, self._optional_feeds = runner.dtypes[settings.image_input], {}
        if self._thresholds.lowest and THRESHOLD_INPUT in runner.optional_inputs:
            self._optional_feeds[THRESHOLD_INPUT] = np.array(self._thresholds.lowest, np.float32)

    @functools.cached_property
    def file_threshold(self) -> float | None:
        """An older file must be read again for it."""
        recorded = self.settings.score_threshold
        return graph_threshold(self._path) if recorded is None else recorded

    def read(self, photo: Photo) -> Array:
        return as_pixels(photo, self.settings.loading)

    def prepare(self, pixels: Array) -> Tensors:
        feeds = prepare(self.settings, [pixels], self._dtype)
        return Tensors(feeds, (pixels.shape[0], pixels.shape[1]))

    def run(self, batch: Sequence[Tensors]) -> list[Tensors]:
        """All must have one shape, so that no photo's results depend on the others."""
        feeds = {name: np.concatenate([p.arrays[name] for p in batch]) for name in batch[0].arrays}
        outputs = self.runner(feeds | self._optional_feeds)
        return [Tensors(live_rows(outputs, n), photo.photo_size) for n, photo in enumerate(batch)]

    def finish(self, outputs: Tensors) -> Detections:
        rows, size = outputs
        kept = self._thresholds.admit(rows["scores"], rows["labels"])
        rows = {name: values[kept] for name, values in rows.items()}
        if self._masks in (None, "none"):
            rows.pop("masks", None)
        found = finish(self.settings, rows, size, as_runs=self._masks == "rle")
        names, offset = self.settings.class_names, self.settings.rules.keypoint_offset
        return Detections(found, size, names, self.settings.loading, offset)
