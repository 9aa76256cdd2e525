"""Runs an exported detector against the framework's own, stage by stage and then whole."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from roideploy._core.arrays import Array
from roideploy_export._check.progress import Progress, silent
from roideploy_export._check.tally import Tally
from roideploy_export._check.tensors import Difference, MismatchError
from roideploy_export._detectors.check.cases import Case, cases, count_cases
from roideploy_export._detectors.check.given_boxes import GivenBoxesCheck
from roideploy_export._detectors.check.picture import FINAL, PictureCheck, without_maps
from roideploy_export._detectors.check.stages import BOX_HEAD, SELECTIONS
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import Recording, Reference

# Of random logits. The second is for a score threshold so high that the first passes none.
_SPREADS = (3, 30)
_GIVE_EXAMPLE = "give --example, or `args` from Python, a photo in which it finds something"


def _add(tally: Tally, differences: Iterable[Difference]) -> None:
    """It stops at the first fault, since the later steps count on the earlier ones."""
    for found in differences:
        if not found.ok:
            raise MismatchError(str(found))
        tally.add([found])


@contextlib.contextmanager
def _naming(picture: str) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        message = f"the exported detector disagrees with PyTorch on {picture}: {error}"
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
    check: PictureCheck, reference: Reference, case: Case, tally: Tally, is_first: bool
) -> None:
    case, recording = _record(reference, case)
    with _naming(case.name):
        recording = Recording(check.completed(recording.stages), recording.results)
        _add(tally, check.compare_stages(case.photos, recording.stages))
        recording = Recording(without_maps(recording.stages), recording.results)
        _add(tally, check.compare_results(case.photos, recording))
    photo, like = case.photos[0], recording.stages
    for spread in _SPREADS:
        if (is_first and spread == _SPREADS[0]) or not _reached_last_stages(tally):
            with _naming(f"{case.name}, with random scores"):
                _add(tally, check.compare_on_random_logits(photo, like, spread))
    if is_first:
        with _naming(f"{case.name} and its mirror image"):
            _add(tally, check.compare_end_to_end(photo, like))


def _check_given_boxes(check: GivenBoxesCheck, case: Case, tally: Tally, is_first: bool) -> None:
    case, recording = _record(check.record, case)
    with _naming(case.name):
        _add(tally, check.compare(case.photos, without_maps(recording.stages), is_first))


def check_detector(
    description: Description,
    reference: Reference,
    examples: Sequence[Array],
    path: Path,
    tolerance: float,
    progress: Progress = silent,
) -> tuple[Tally, float]:
    """What was compared, and the largest difference in a score, or else in a logit."""
    kind = GivenBoxesCheck if description.settings.takes_boxes else PictureCheck
    check, tally = kind(description, reference, path, tolerance), Tally()
    for n, case in enumerate(cases(description.settings, examples)):
        progress(f"checking {case.name} ({n + 1} of {count_cases(examples)})")
        own = check.for_strips() if case.is_strip else check
        if isinstance(own, GivenBoxesCheck):
            _check_given_boxes(own, case, tally, is_first=n == 0)
        else:
            _check_case(own, reference, case, tally, is_first=n == 0)
    if tally.totals[FINAL].compared:
        return tally, tally.totals[FINAL].largest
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
