"""Checks what an end-to-end file does before and after its plain graph."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.inputs import normalisation, prepare
from roideploy._detector.resize import pillow_goes_down_first
from roideploy._detector.rows import PER_IMAGE, live_rows
from roideploy._detector.settings import (
    BOXES_INPUT,
    PHOTO_INPUT,
    SEMANTIC,
    THRESHOLD_INPUT,
    Settings,
)
from roideploy_export._check.end_to_end import comparable
from roideploy_export._check.outputs import compare_outputs, padding_fault
from roideploy_export._check.tensors import TOLERANCE, Arrays, Difference, difference
from roideploy_export._detectors.check.finishing import Rows, compare_finishing
from roideploy_export._detectors.check.probe import Probe
from roideploy_export._detectors.reference import Results, Stages
from roideploy_export._graph.plain import INPUTS, PLAIN

_PROLOGUE = "the image that the graph resizes"
_EPILOGUE = "the graph's results in the photo's pixels"


def _pillow_may_differ(settings: Settings, photo: Array, gaps: Array) -> Array | None:
    """The graph always resizes across first, so it may be a level off."""
    size = photo.shape[0], photo.shape[1]
    if settings.resize != "pillow" or not pillow_goes_down_first(size, settings.resized(*size)):
        return None
    unit, _, std = normalisation(settings)
    return np.asarray(np.rint(gaps * unit * std[:, None, None]) == 1)


def _above(outputs: Arrays, thresholds: Array) -> Arrays:
    live = np.arange(outputs["scores"].shape[1]) < outputs["count"][:, None]
    kept = live & ((outputs["scores"] >= thresholds) | (thresholds == 0))
    rows = {name: values.copy() for name, values in outputs.items() if name not in PER_IMAGE}
    for values in rows.values():
        values[~kept] = 0
    return {**outputs, **rows, "count": kept.sum(1).astype(np.int32)}


class EndToEndCheck:
    def __init__(self, probe: Probe, max_output: int, tolerance: float) -> None:
        self._probe, self._tolerance = probe, tolerance
        self._settings = dataclasses.replace(probe.settings, end_to_end=True)
        self._length = max_output
        if self._settings.takes_boxes:
            self._length = self._feeds([np.zeros((1, 1, 1))])[BOXES_INPUT].shape[1]

    def _feeds(self, photos: Sequence[Array]) -> Arrays:
        return prepare(self._settings, photos, np.dtype(np.float32))

    def _ends(self, inputs: Arrays, plain: Arrays) -> tuple[Stages, Stages]:
        """What the prologue makes of the photos, and the epilogue of a plain graph's outputs."""
        feeds = {**inputs, **{PLAIN + name: values for name, values in plain.items()}}
        found = dict(self._probe.run_ends(feeds))
        return {name: found.pop(PLAIN + name) for name in INPUTS if PLAIN + name in found}, found

    def _padded(self, rows: Rows, batch: int = 1) -> Arrays:
        count = len(rows["boxes"])
        outputs = {"count": np.full(batch, count)}
        for name, values in rows.items():
            outputs[name] = np.zeros((batch, self._length, *values.shape[1:]), values.dtype)
            outputs[name][:, :count] = values
        if panoptic := self._settings.panoptic:
            outputs[SEMANTIC] = np.zeros((batch, panoptic.stuff + 1, 1, 1), np.float32)
        return outputs

    def compare_ends(self, photo: Array, rows: Rows, results: Results) -> Iterator[Difference]:
        """`rows` are the framework's detections, and `results` what it finished them to."""
        settings, plain = self._probe.settings, self._padded(rows)
        prepared, outputs = self._ends(self._feeds([photo]), plain)
        # The framework may have had the photo in a batch, and `prepare` has agreed with it there.
        for name, wanted in prepare(settings, [photo], np.dtype(np.float32)).items():
            found, excused = prepared[name], None
            if name == "images" and found.shape == wanted.shape:
                excused = _pillow_may_differ(settings, photo, np.abs(found - wanted))
            yield difference(_PROLOGUE, wanted, found, TOLERANCE, excused)
        if fault := padding_fault(outputs):
            yield Difference(_EPILOGUE, 1, math.inf, fault=f"are padded wrongly: the file {fault}")
        size = photo.shape[0], photo.shape[1]
        by_graph = live_rows(outputs, 0)
        for result in compare_finishing(settings, rows, results, size, TOLERANCE, by_graph):
            yield dataclasses.replace(result, name=_EPILOGUE)
        # That allowed for the error of a resampled mask, which has none between the head's cells.
        if "masks" in rows:
            feeds = {PHOTO_INPUT: photo[None]}
            wanted = comparable(settings, feeds, plain)["masks"]
            found = comparable(self._settings, feeds, outputs)["masks"]
            count = len(by_graph["masks"])
            yield difference(_EPILOGUE, wanted[:, :count], found[:, :count], TOLERANCE)

    def compare_whole(self, photo: Array, rows: Rows) -> Iterator[Difference]:
        """The file as it was written, on a batch, against its three parts one after the other."""
        feeds = self._feeds([photo, photo[:, ::-1]])

        def in_parts(inputs: Arrays) -> Arrays:
            prepared, _ = self._ends(inputs, self._padded(rows, batch=2))
            return self._ends(inputs, self._probe.run(prepared))[1]

        # The threshold lies in the widest gap between two scores.
        outputs = in_parts(feeds)
        scores = np.unique(np.append(outputs["scores"][outputs["scores"] > 0], []))
        widest = np.diff(scores).argmax() if len(scores) > 1 else 0
        threshold = np.array(scores[widest : widest + 2].sum() / 2, np.float32)

        optional = {} if self._settings.takes_boxes else {THRESHOLD_INPUT: threshold}
        whole = "the whole file, with a threshold" if optional else "the whole file"

        def kept(all_rows: Arrays) -> Arrays:
            above = _above(all_rows, threshold) if optional else all_rows
            return comparable(self._settings, feeds, above)

        written = self._probe.run_written(feeds, optional)
        if fault := padding_fault(written):
            yield Difference(whole, 1, math.inf, fault=f"is padded wrongly: it {fault}")
        for found in compare_outputs(
            lambda inputs: kept(in_parts(inputs)),
            feeds,
            kept(outputs),
            comparable(self._settings, feeds, written),
            self._tolerance,
        ):
            if not found.ok:
                yield dataclasses.replace(found, name=f"in {whole}, {found.name}")
            elif found.name == "detections":
                yield dataclasses.replace(found, name=whole)
