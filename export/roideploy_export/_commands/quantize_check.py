"""Measures what a file in int8 loses, on examples that its calibration did not see."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from roideploy import Detector
from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._runtime.runner import Runner, cast_feeds, open_model
from roideploy._runtime.session import CPU
from roideploy_export._check.outputs import split_detections
from roideploy_export._check.pairing import Detections
from roideploy_export._check.tensors import Arrays
from roideploy_export._data_sets.agreement import (
    STEADY,
    OutputAgreement,
    SecondViews,
    score_agreement,
    segment_agreement,
    with_margins,
    without_margins,
)
from roideploy_export._data_sets.average_precision import KINDS
from roideploy_export._data_sets.evaluation import Evaluation
from roideploy_export._io.files import StrPath

_MAX_AP_LOSS, _MAX_SHARE_OF_AP = 0.02, 0.1
_MAX_DISAGREEMENT = 0.15  # as a share of the original's own figure
# Of the original's own disagreement with the second view. Among 25 int8 files of three models, this
# passes all that lose under 0.01 of true AP, and none that lose over 0.03, on 120 photos or more.
_MAX_ADDED_DISAGREEMENT, _LEAST_LIMIT = 0.22, 0.015
_MARGIN = 0.1  # of a second view, as a share of the picture's sides


@dataclass(frozen=True)
class Figure:
    """One measure of a model, from 0 to 1, before and after `quantize`.

    Attributes:
        name: What was measured, such as `"bbox AP"` or `"agreement of masks"`.
        original: The figure in float32.
        int8: The figure in int8.
        max_loss: The limit on the difference.
    """

    name: str
    original: float
    int8: float
    max_loss: float

    @property
    def loss(self) -> float:
        return self.original - self.int8


def _agreement_figures(figures: Mapping[str, float]) -> list[Figure]:
    return [
        Figure(f"agreement of {n}", 1, value, _MAX_DISAGREEMENT) for n, value in figures.items()
    ]


class _Agreement:
    """Of detections. `outputs` are those that have no truth."""

    def __init__(
        self, original: Sequence[Detections], views: Sequence[Detections], outputs: Collection[str]
    ) -> None:
        self._original, self._views = original, SecondViews(views)
        self._own = self._views.precisions(original, outputs)
        self._least_limit = _LEAST_LIMIT
        is_steady = len(self._own) == len(outputs) and min(self._own.values(), default=1) >= STEADY
        if not is_steady:  # no loss could show, so the original's own detections are the truth
            self._views, self._least_limit = SecondViews(original), _MAX_DISAGREEMENT
            self._own = self._views.precisions(original, outputs)

    def figures(self, found: Sequence[Detections]) -> list[Figure]:
        figures = []
        for output, rounded in self._views.precisions(found, self._own).items():
            own = self._own[output]
            # A model that is unsure of its boxes loses less real AP for the same disagreement.
            limit = max(self._least_limit, _MAX_ADDED_DISAGREEMENT * (1 - own))
            limit = min(limit, _MAX_DISAGREEMENT * own)
            figures.append(Figure(f"agreement of {output}", own, rounded, limit))
        scores = score_agreement(self._original, found)
        return figures + _agreement_figures({} if scores is None else {"scores": scores})


def _margins(picture: Array) -> tuple[int, int]:
    return round(_MARGIN * picture.shape[0]), round(_MARGIN * picture.shape[1])


def _second_view(detector: Detector, pixels: Array) -> Detections:
    found = detector(with_margins(pixels, *_margins(pixels)))
    return without_margins(found, *_margins(pixels), (pixels.shape[0], pixels.shape[1]))


class PhotoCheck:
    """For a detector of ours. `photos` gives their pixels, anew for each task that it is told."""

    def __init__(
        self,
        model: StrPath,
        photos: Callable[[str], Iterable[Array]],
        evaluation: Evaluation | None,
        threads: int | None,
    ) -> None:
        self._photos, self._evaluation, self._threads = photos, evaluation, threads
        detector = self._open(model)
        self._own, original = self._run(detector, "Running float32", is_original=True)
        outputs = [
            name for name, kind in KINDS.items() if name in original[0] and kind not in self._own
        ]
        views = []
        if outputs and not detector.settings.takes_boxes:  # whose boxes cannot move
            views = [_second_view(detector, pixels) for pixels in photos("Running second views")]
        self._original, self._agreement = original, _Agreement(original, views, outputs)

    def _open(self, path: StrPath) -> Detector:
        return Detector(path, [CPU], threads=self._threads, masks="rle", tile=0)

    def _run(
        self, detector: Detector, task: str, is_original: bool = False
    ) -> tuple[dict[str, float], list[Detections]]:
        """The AP of each kind that has a truth, and the detections."""
        if not self._evaluation:
            return {}, [detector(pixels) for pixels in self._photos(task)]
        found: list[Detections] = []

        def detect(pixels: Array, boxes: Array | None = None) -> Detections:
            found.append(detector(pixels, boxes))
            return found[-1]

        score = self._evaluation.score(detect, task)
        if is_original:
            self._evaluation.expect_sense(score)
        figures = {kind: precision.figures["AP"] for kind, precision in score.precisions.items()}
        return {kind: figure for kind, figure in figures.items() if figure}, found

    def figures(self, int8: Path) -> list[Figure]:
        rounded, found = self._run(self._open(int8), "Checking int8")
        figures = []
        for kind, own in self._own.items():
            limit = min(_MAX_AP_LOSS, own * _MAX_SHARE_OF_AP)
            figures.append(Figure(f"{kind} AP", own, rounded.get(kind, 0), limit))
        segments = _agreement_figures(segment_agreement(self._original, found))
        return figures + self._agreement.figures(found) + segments


def _as_detections(outputs: Arrays) -> Detections | None:
    """Of torchvision's own export, which has the finished masks and keypoints of one picture."""
    if (images := split_detections(outputs)) is None or len(images) != 1:
        return None
    found: dict[str, Any] = {name: images[0][name] for name in ("boxes", "scores", "labels")}
    for values in images[0].values():
        if values.ndim == 4 and values.shape[1] == 1:
            found["masks"] = [rle.from_pixels(mask) for mask in values]
        elif values.ndim == 3 and values.shape[2] == 3:
            found["keypoints"] = values
    return found if found["boxes"].shape[1] == 4 else None


class ArrayCheck:
    """For any other model. `examples` gives its inputs, anew for each task that it is told."""

    def __init__(
        self, model: StrPath, examples: Callable[[str], Iterable[Arrays]], threads: int | None
    ) -> None:
        self._examples, self._threads = examples, threads
        self._original, self._agreement = open_model(model, [CPU], threads=threads), None
        original, views = [], []
        for feeds in examples("Running float32"):
            found = _as_detections(self._original(cast_feeds(self._original, feeds)))
            if found is None:
                return
            original.append(found)
            if view := self._second_view(feeds):
                views.append(view)
        outputs = [name for name in KINDS if name in original[0]]
        self._agreement = _Agreement(original, views, outputs)

    def _second_view(self, feeds: Arrays) -> Detections | None:
        """The picture keeps its shape, which may be fixed. None unless it is the only input."""
        (name, picture), *others = feeds.items()
        if others or picture.ndim not in (3, 4):
            return None
        height, width = picture.shape[-2:]
        pixels = picture.reshape(-1, height, width).transpose(1, 2, 0)
        top, left = (margin // 4 for margin in _margins(pixels))
        moved = with_margins(pixels, top, left)[:height, :width].transpose(2, 0, 1)
        view = {name: np.ascontiguousarray(moved).reshape(picture.shape)}
        found = _as_detections(self._original(cast_feeds(self._original, view)))
        return None if found is None else without_margins(found, top, left, (height, width))

    def _runs(self, runner: Runner) -> Iterator[tuple[Arrays, Arrays]]:
        for feeds in self._examples("Checking int8"):
            yield feeds, runner(cast_feeds(runner, feeds))

    def figures(self, int8: Path) -> list[Figure]:
        runs = self._runs(open_model(int8, [CPU], threads=self._threads))
        if self._agreement:
            return self._agreement.figures([_as_detections(outputs) or {} for _, outputs in runs])
        agreement = OutputAgreement()
        for feeds, outputs in runs:
            agreement.add(self._original(cast_feeds(self._original, feeds)), outputs)
        return _agreement_figures(agreement.figures())
