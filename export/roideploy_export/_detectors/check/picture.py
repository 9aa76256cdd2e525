"""The comparisons that one picture goes through."""

import copy
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy._detector.results import boxes_in_photo
from roideploy._detector.rows import live_rows
from roideploy._detector.settings import SEMANTIC
from roideploy_export._check.outputs import padding_fault
from roideploy_export._check.pairing import largest_gap, pair, unlike_partners
from roideploy_export._check.tensors import TOLERANCE, Difference, MismatchError, difference
from roideploy_export._detectors.check.end_to_end import EndToEndCheck
from roideploy_export._detectors.check.finishing import compare_finishing
from roideploy_export._detectors.check.head_outputs import compare_head_outputs, for_each_proposal
from roideploy_export._detectors.check.panoptic import compare_segments
from roideploy_export._detectors.check.probe import Probe
from roideploy_export._detectors.check.stages import (
    BOX_HEAD_VALUES,
    StageComparer,
    final_rows,
)
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.graph import output_names
from roideploy_export._detectors.reference import SEGMENTED, Recording, Reference, Results, Stages
from roideploy_export._graph.stages import POINTS, SCORE_FACTORS, STATES

Check = TypeVar("Check", bound="PictureCheck")

FINAL = "the final detections"
_STRIP_FACTOR = 4
RESIZED = "the resized image"
# In a cascade, the logits choose the class whose box is handed on.
CHOICES = ("proposals.", "logits.", "refined.", STATES, "detections.", POINTS)


def without_maps(stages: Stages) -> Stages:
    """The backbone's are most of a run's memory, and only the first comparison needs them."""
    return {name: values for name, values in stages.items() if not name.startswith("maps.")}


class PictureCheck:
    def __init__(
        self, description: Description, reference: Reference, path: Path, tolerance: float
    ) -> None:
        self._description = description
        self._reference = reference
        self._probe = Probe(path)
        self._stages = StageComparer(description, tolerance, self._probe.is_half)
        self._tolerance = tolerance
        self._output_names = output_names(description)
        self._ends = EndToEndCheck(self._probe, description.selection.max_output, tolerance)

    def for_strips(self: Check) -> Check:
        """They show faults of shape, which are gross. A trained network has seen nothing like them,
        and there amplifies float16's rounding more, also in PyTorch."""
        if not self._probe.is_half:
            return self
        looser = copy.copy(self)
        looser._tolerance = self._tolerance * _STRIP_FACTOR
        looser._stages = StageComparer(self._description, looser._tolerance, True)
        return looser

    def _rows(self, stages: Stages, image: int) -> dict[str, Array]:
        """One image's detections, with their masks and heat maps."""
        live = stages["detections.groups"][image] >= 0
        branches = {b.output: stages[b.output][image][live] for b in self._description.branches}
        return final_rows(stages, image) | branches

    def _output_faults(self, inputs: Stages, found: Stages) -> Iterator[Difference]:
        """The outputs must be the detections that reached them, and then zeros."""
        if fault := padding_fault({name: found[name] for name in self._output_names}):
            yield Difference(FINAL, 1, math.inf, fault=f"are padded wrongly: the file {fault}")
        for image, count in enumerate(found["count"]):
            for name, wanted in final_rows(inputs, image).items():
                given = found[name][image, :count]
                result = difference(f"output {name}", wanted, given, self._tolerance / 8)
                if not result.ok:
                    yield result

    def completed(self, recorded: Stages) -> Stages:
        """With zeros for each head that the framework skipped, as it had no box to work on."""
        needed = {f"logits.{self._description.scoring_heads[0]}"}
        needed |= {branch.output for branch in self._description.branches}
        if self._description.rescores:
            needed.add(SCORE_FACTORS)
        if (recorded["detections.groups"] < 0).all():  # PointRend then stops at its first step
            stepwise = {b.output for b in self._description.branches if b.chooses_points}
            recorded = {name: recorded[name] for name in recorded if name not in stepwise}
        if needed <= recorded.keys():
            return recorded
        found = self._probe.run_exposed(recorded)
        starts = (*BOX_HEAD_VALUES, POINTS)
        names = [name for name in found if name in needed or name.startswith(starts)]
        return {name: np.zeros(found[name].shape, np.float32) for name in names} | dict(recorded)

    def _as_selected(self, inputs: Stages, found: Stages) -> Stages:
        """Undoes the order of the changed scores, in which near ties may come either way."""
        if not self._description.rescores:
            return found
        outputs = {name: found[name].copy() for name in self._output_names if name != "count"}
        for image, count in enumerate(found["count"]):
            wanted = final_rows(inputs, image)
            given = {name: found[name][image, :count] for name in wanted}
            if (np.diff(given["scores"]) > 0).any():
                raise MismatchError(f"{FINAL} are not best first")
            if count == len(wanted["scores"]):
                places, sources = (
                    np.lexsort([rows["labels"], *rows["boxes"].T]) for rows in (wanted, given)
                )
                for name, values in outputs.items():
                    values[image, places] = found[name][image, sources]
        return {**found, **outputs}

    def _heads(self, expected: Stages, found: Stages, inputs: Stages) -> Iterator[Difference]:
        found = self._as_selected(inputs, found)
        yield from self._stages.heads(expected, found, inputs)
        yield from self._output_faults(inputs, found)
        yield from compare_head_outputs(self._description, inputs, found, self._tolerance)

    def _why_no_tie(self, photos: Sequence[Array], feeds: Stages) -> str | None:
        """Follows the file's own run, with the framework computing for the boxes that it chose.

        If their numbers agree throughout and the file selects by the rules, then the two runs have
        parted only where rounding decides.
        """
        found = without_maps({**feeds, **self._probe.run_exposed(feeds)})
        found = self._as_selected(found, found)
        for name in ("proposals", "detections"):
            for image in range(len(photos)):
                if breach := self._stages.breach_by_file(name, found, found, image):
                    return f"among its {name}, {breach}"
        choices = {name: values for name, values in found.items() if name.startswith(CHOICES)}
        expected = without_maps(self.completed(self._reference(photos, choices).stages))
        differences = [
            *self._stages.dense_maps(expected, found),
            *self._stages.box_heads(expected, found, found),
            *self._stages.branches(expected, found, found),
            *self._output_faults(found, found),
        ]
        return next((f"in a whole run, {d}" for d in differences if not d.ok), None)

    def _whole(
        self, photos: Sequence[Array], feeds: Stages, expected: Stages
    ) -> Iterator[Difference]:
        outputs, is_explained = self._probe.run(feeds), False
        for image in range(len(photos)):
            wanted, found = self._rows(expected, image), live_rows(outputs, image)
            pairing = pair(wanted, found, self._tolerance)
            lone, fault = pairing.lone, ""
            # A mask follows its box, so it may be off where the box is off by a rounding.
            if not is_explained and (
                lone or unlike_partners(wanted, found, pairing, self._tolerance)
            ):
                if reason := self._why_no_tie(photos, feeds):
                    fault = f"differ, and not for a tie: {reason}"
                is_explained = True
            largest = largest_gap("scores", wanted, found, pairing)
            paired = pairing.rows.size
            yield Difference(FINAL, paired + lone, largest, lone, paired, fault)

    def _with_head_outputs(self, stages: Stages, image: int) -> dict[str, Array]:
        """Finishing only passes those on, so the first proposals' will do."""
        rows, tables = self._rows(stages, image), for_each_proposal(self._description, stages)
        count = len(rows["labels"])
        return rows | {k: np.resize(v[image], (count, v.shape[2])) for k, v in tables.items()}

    def _finishing(
        self, photo: Array, stages: Stages, image: int, results: Results
    ) -> Iterator[Difference]:
        size, rows = (photo.shape[0], photo.shape[1]), self._with_head_outputs(stages, image)
        _, kept = boxes_in_photo(self._probe.settings, rows["boxes"].astype(np.float32), size)
        if self._probe.settings.panoptic:
            padded = stages["images"].shape[2:]
            yield from compare_segments(
                self._probe.settings, stages[SEMANTIC][image], padded, results
            )
            results = {name: results[name] for name in results if name != SEGMENTED}
        results = {**results, **{name: rows[name][kept] for name in self._description.head_outputs}}
        # What happens outside the graph is float32, whatever the graph is.
        yield from compare_finishing(self._probe.settings, rows, results, size, TOLERANCE)
        if self._probe.is_end_to_end:
            yield from self._ends.compare_ends(photo, rows, results)

    def _feeds(self, photos: Sequence[Array]) -> Stages:
        return prepare(self._probe.settings, photos, np.dtype(np.float32))

    def compare_stages(self, photos: Sequence[Array], expected: Stages) -> Iterator[Difference]:
        for name, array in self._feeds(photos).items():
            yield difference(RESIZED, expected[name], array, TOLERANCE)
        found = self._probe.run_stages(expected)
        yield from self._stages.up_to_proposals(expected, found, expected)
        yield from self._heads(expected, found, expected)

    def compare_results(
        self, photos: Sequence[Array], recording: Recording
    ) -> Iterator[Difference]:
        yield from self._whole(photos, self._feeds(photos), recording.stages)
        for image, (photo, results) in enumerate(zip(photos, recording.results, strict=True)):
            yield from self._finishing(photo, recording.stages, image, results)

    def compare_end_to_end(self, photo: Array, like: Stages) -> Iterator[Difference]:
        if self._probe.is_end_to_end:
            yield from self._ends.compare_whole(photo, self._with_head_outputs(like, 0))

    def compare_on_random_logits(
        self, photo: Array, like: Stages, spread: float
    ) -> Iterator[Difference]:
        """So that the last stages have work, even if the model finds nothing in any picture."""
        random = np.random.default_rng(0)
        given = {
            name: random.normal(0, spread, (1, *logits.shape[1:])).astype(np.float32)
            for name, logits in like.items()
            if name.startswith("logits.")
        }
        recording = self._reference([photo], given)
        expected = self.completed(recording.stages)
        inputs = {**expected, **given}
        yield from self._heads(expected, self._probe.run_heads(inputs), inputs)
        yield from self._finishing(photo, expected, 0, *recording.results)
