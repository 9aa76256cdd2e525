"""Runs an exported detector against the framework's own, stage by stage and then whole."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy_export._check.outputs import live_rows, padding_fault
from roideploy_export._check.pairing import largest_gap, pair, unlike_partners
from roideploy_export._check.progress import Progress, silent
from roideploy_export._check.tally import Tally
from roideploy_export._check.tensors import TOLERANCE, Difference, MismatchError, difference
from roideploy_export._detectors.check.cases import Case, cases, count_cases
from roideploy_export._detectors.check.end_to_end import EndToEndCheck
from roideploy_export._detectors.check.finishing import compare_finishing
from roideploy_export._detectors.check.probe import Probe
from roideploy_export._detectors.check.stages import (
    BOX_HEAD,
    BOX_HEAD_VALUES,
    SELECTIONS,
    StageComparer,
    selected_rows,
)
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.graph import output_names
from roideploy_export._detectors.reference import Recording, Reference, Results, Stages

_FINAL = "the final detections"
_RESIZED = "the resized image"
# In a cascade, the logits choose the class whose box is handed on.
_CHOICES = ("proposals.", "logits.", "refined.", "detections.")
_DENSE = ("images", "maps.", "objectness.", "anchor_deltas.")
# Of random logits. The second is for a score threshold so high that the first passes none.
_SPREADS = (3, 30)
_GIVE_EXAMPLE = "give --example, or `args` from Python, a photo in which it finds something"


class _Check:
    def __init__(
        self, description: Description, reference: Reference, path: Path, tolerance: float
    ) -> None:
        self._description = description
        self._reference = reference
        self._probe = Probe(path)
        self._stages = StageComparer(description, tolerance, self._probe.is_half)
        self._tolerance = tolerance
        self._output_names = output_names(description)
        length = description.selection.max_output
        self._ends = (
            EndToEndCheck(self._probe, length, tolerance) if self._probe.is_end_to_end else None
        )

    def _rows(self, stages: Stages, image: int) -> dict[str, Array]:
        """One image's detections, with their masks and heat maps."""
        live = stages["detections.groups"][image] >= 0
        branches = {b.output: stages[b.output][image][live] for b in self._description.branches}
        return selected_rows(stages, "detections", image) | branches

    def _output_faults(self, inputs: Stages, found: Stages) -> Iterator[Difference]:
        """The outputs must be the detections that reached them, and then zeros."""
        if fault := padding_fault({name: found[name] for name in self._output_names}):
            yield Difference(_FINAL, 1, math.inf, fault=f"are padded wrongly: the file {fault}")
        for image, count in enumerate(found["count"]):
            for name, wanted in selected_rows(inputs, "detections", image).items():
                given = found[name][image, :count]
                result = difference(f"output {name}", wanted, given, self._tolerance / 8)
                if not result.ok:
                    yield result

    def _completed(self, recorded: Stages) -> Stages:
        """With zeros for each head that the framework skipped, as it had no box to work on."""
        needed = {"logits.0", *(branch.output for branch in self._description.branches)}
        if needed <= recorded.keys():
            return recorded
        found = self._probe.run_exposed(recorded)
        names = [name for name in found if name in needed or name.startswith(BOX_HEAD_VALUES)]
        return {name: np.zeros(found[name].shape, np.float32) for name in names} | dict(recorded)

    def _by_stage(self, expected: Stages, given: Stages) -> Iterator[Difference]:
        inputs = {**expected, **given}
        found = self._probe.run_stages(inputs)
        yield from self._stages.all_stages(expected, found, inputs)
        yield from self._output_faults(inputs, found)

    def _why_no_tie(self, photos: Sequence[Array], feeds: Stages) -> str | None:
        """Follows the file's own run, with the framework computing for the boxes that it chose.

        If their numbers agree throughout and the file selects by the rules, then the two runs have
        parted only where rounding decides.
        """
        found = {**feeds, **self._probe.run_exposed(feeds)}
        for name in ("proposals", "detections"):
            for image in range(len(photos)):
                if breach := self._stages.breach_by_file(name, found, found, image):
                    return f"among its {name}, {breach}"
        choices = {name: values for name, values in found.items() if name.startswith(_CHOICES)}
        expected = self._completed(self._reference(photos, choices).stages)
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
            yield Difference(_FINAL, paired + lone, largest, lone, paired, fault)

    def _finishing(self, photo: Array, rows: Stages, results: Results) -> Iterator[Difference]:
        # What happens outside the graph is float32, whatever the graph is.
        size = photo.shape[0], photo.shape[1]
        yield from compare_finishing(self._probe.settings, rows, results, size, TOLERANCE)
        if self._ends:
            yield from self._ends.compare_ends(photo, rows, results)

    def compare(self, photos: Sequence[Array], recording: Recording) -> Iterator[Difference]:
        expected = self._completed(recording.stages)
        feeds = prepare(self._probe.settings, photos, np.dtype(np.float32))
        for name, array in feeds.items():
            yield difference(_RESIZED, expected[name], array, TOLERANCE)
        yield from self._by_stage(expected, {})
        yield from self._whole(photos, feeds, expected)
        for image, (photo, results) in enumerate(zip(photos, recording.results, strict=True)):
            yield from self._finishing(photo, self._rows(expected, image), results)

    def without_maps(self, recording: Recording) -> Stages:
        """The small part of it, whose shapes the further comparisons go by."""
        stages = self._completed(recording.stages)
        return {name: values for name, values in stages.items() if not name.startswith(_DENSE)}

    def compare_end_to_end(self, photo: Array, like: Stages) -> Iterator[Difference]:
        if self._ends:
            yield from self._ends.compare_whole(photo, self._rows(like, 0))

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
        expected = self._completed(recording.stages)
        yield from self._by_stage(expected, given)
        yield from self._finishing(photo, self._rows(expected, 0), *recording.results)


def _add(tally: Tally, differences: Iterable[Difference], where: str) -> None:
    """It stops at the first fault, since the later steps count on the earlier ones."""
    try:
        for found in differences:
            if not found.ok:
                raise MismatchError(str(found))
            tally.add([found])
    except MismatchError as error:
        message = f"the exported detector disagrees with PyTorch on {where}: {error}"
        raise MismatchError(message) from None


def _record(reference: Reference, case: Case) -> tuple[Case, Recording]:
    """That case, or the one that stands in for it."""
    try:
        return case, reference(case.photos, {})
    except Exception as error:
        if case.fallback is None:
            raise ValueError(
                f"the model itself fails on {case.name}, so the file cannot be checked. Mend the "
                f"model, or skip the check with --no-check, or check=False: {error}"
            ) from error
        reason = str(error)
    recorded = _record(reference, case.fallback)
    warnings.warn(
        f"the model itself fails on {case.name}, so {case.fallback.name} was checked "
        f"in its place: {reason}",
        stacklevel=1,
    )
    return recorded


def _reached_last_stages(tally: Tally) -> bool:
    return bool(tally.totals[SELECTIONS["detections"]].paired)


def _check_case(
    check: _Check, reference: Reference, case: Case, tally: Tally, is_first: bool
) -> None:
    case, recording = _record(reference, case)
    _add(tally, check.compare(case.photos, recording), case.name)
    photo, like = case.photos[0], check.without_maps(recording)
    del recording  # each comparison below makes its own feature maps
    for spread in _SPREADS:
        if (is_first and spread == _SPREADS[0]) or not _reached_last_stages(tally):
            differences = check.compare_on_random_logits(photo, like, spread)
            _add(tally, differences, f"{case.name}, with random scores")
    if is_first:
        _add(tally, check.compare_end_to_end(photo, like), f"{case.name} and its mirror image")


def check_detector(
    description: Description,
    reference: Reference,
    examples: Sequence[Array],
    path: Path,
    tolerance: float,
    progress: Progress = silent,
) -> tuple[Tally, float]:
    """What was compared, and the largest difference in a score, or else in a logit."""
    check, tally = _Check(description, reference, path, tolerance), Tally()
    for n, case in enumerate(cases(description.settings, examples)):
        progress(f"checking {case.name} ({n + 1} of {count_cases(examples)})")
        _check_case(check, reference, case, tally, is_first=n == 0)
    if tally.totals[_FINAL].compared:
        return tally, tally.totals[_FINAL].largest
    pictures = "the check's made-up pictures"
    if len(examples):
        pictures = "the example" if len(examples) == 1 else "the examples"
    if not _reached_last_stages(tally):
        raise ValueError(
            f"the model finds nothing in {pictures}, even with random scores, so its last stages "
            f"cannot be checked: lower its thresholds, or {_GIVE_EXAMPLE}"
        )
    warnings.warn(
        f"the model finds nothing in {pictures}, so its last stages were compared on random "
        f"scores, and no final detection was: {_GIVE_EXAMPLE}",
        stacklevel=1,
    )
    return tally, tally.totals[BOX_HEAD].largest
