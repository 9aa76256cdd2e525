"""What a changed detector loses on some photos, and how sure that is."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from roideploy import Detections, Detector
from roideploy._core.arrays import Array
from roideploy_export._check.pairing import Detections as Found
from roideploy_export._data_sets.agreement import (
    STEADY,
    SecondViews,
    with_margins,
    without_margins,
)
from roideploy_export._data_sets.average_precision import KINDS, Scorer
from roideploy_export._data_sets.data_set import Image, Record
from roideploy_export._data_sets.evaluation import SUSPICIOUS_AP, Evaluation

Pixels = Callable[[str], Iterable[Array]]  # the photos, anew for each task that it is told

_GROUPS = 10  # of photos, each of which the jackknife leaves out in turn
_SHIFT = 0.025  # of a second view, as a share of the photo's sides
# A model that is unsure of its boxes loses less AP than agreement. Among 28 variants of two
# models of real photos, each whose agreement fell by under 0.03 lost under 0.003 of its true AP.
_SCALE_OF_DOUBT, _GREATEST_SCALE = 11, 3


@dataclass(frozen=True)
class Loss:
    """One measure of a detector, from 0 to 1, before and after `tune`.

    Attributes:
        name: What was measured, such as `"bbox AP"` or `"agreement of masks"`.
        original: The figure of the model as it was given.
        loss: How far that falls. It is negative if the figure rises.
        error: The standard error of the loss, which comes from the choice of photos.
        scale: The loss in this measure that counts as a loss of 1 in AP.
    """

    name: str
    original: float
    loss: float
    error: float
    scale: float = 1.0


def risk(loss: Loss) -> float:
    """What a choice is held to: the loss of AP and its error."""
    return (loss.loss + loss.error) / loss.scale


class _Measure:
    """The AP of one output against some truth, which has an image and objects for each photo."""

    def __init__(
        self,
        name: str,
        truths: Sequence[tuple[Image | None, list[Record]]],
        as_records: Callable[[Found], list[Record]],
        new_scorer: Callable[[], Scorer],
        original: Sequence[Found],
    ) -> None:
        self.name, self._truths = name, truths
        self._as_records, self._new_scorer = as_records, new_scorer
        self._own = self._precisions(original)
        self.original, self.scale = float(self._own[0]), 1.0

    def _precisions(self, found: Sequence[Found]) -> Array:
        """On all photos, and then without each group of them."""
        photos = list(zip(self._truths, map(self._as_records, found), strict=True))
        figures = []
        for left_out in (None, *range(_GROUPS)):
            scorer = self._new_scorer()
            for n, ((image, objects), detections) in enumerate(photos):
                if n % _GROUPS != left_out:
                    scorer.add(objects, detections, image)
            figures.append(scorer.precision().figures["AP"] or 0.0)
        return np.array(figures)

    def loss(self, found: Sequence[Found]) -> Loss:
        loss, *without_each = self._own - self._precisions(found)
        error = math.sqrt((_GROUPS - 1) * np.var(without_each))
        return Loss(self.name, self.original, float(loss), error, self.scale)


def _second_view(detector: Detector, pixels: Array) -> Found:
    """The objects keep their size, or a detector that shrinks them would agree all the better."""
    size = height, width = pixels.shape[0], pixels.shape[1]
    top, left = round(_SHIFT * height), round(_SHIFT * width)
    found = detector(with_margins(pixels, top, left)[:height, :width])
    return without_margins(found, top, left, size)


def _agreement(output: str, views: SecondViews, original: Sequence[Found]) -> _Measure:
    truths = [(None, objects) for objects in views.objects(output)]
    scorer = functools.partial(views.scorer, output, original[0])
    measure = _Measure(f"agreement of {output}", truths, views.detections, scorer, original)
    measure.scale = float(np.clip(_SCALE_OF_DOUBT * (1 - measure.original), 1, _GREATEST_SCALE))
    return measure


class Judge:
    """It goes by AP for each output that the annotations have, and by agreement for the others."""

    def __init__(self, original: Detector, pixels: Pixels, evaluation: Evaluation | None) -> None:
        self.pixels = pixels
        self._measures: dict[str, _Measure] = {}
        found: list[Detections] = []

        def detect(photo: Array) -> Detections:
            found.append(original(photo))
            return found[-1]

        if evaluation:
            evaluation.expect_sense(evaluation.score(detect, "Running the original"))
            self._add_precisions(evaluation, found)
        else:
            found += map(original, pixels("Running the original"))
        if not any(len(rows["scores"]) for rows in found):
            raise ValueError(
                "the model finds nothing in these photos, so no loss could show: "
                "give photos in which it does"
            )
        self.photos = len(found)
        if outputs := [name for name in KINDS if name in found[0].keys() - self._measures.keys()]:
            views = [_second_view(original, photo) for photo in pixels("Running second views")]
            steady = SecondViews(views).precisions(found, outputs)
            for output in outputs:
                truth = SecondViews(views if steady.get(output, 0) >= STEADY else found)
                self._measures[output] = _agreement(output, truth, found)

    def _add_precisions(self, evaluation: Evaluation, found: Sequence[Detections]) -> None:
        def new_scorer(kind: str) -> Scorer:
            return evaluation.scorers(found[0])[kind]

        kinds = list(evaluation.scorers(found[0]))
        photos = zip(evaluation.photos, found, strict=True)
        truths = [evaluation.truth(key, rows.photo_size, kinds) for key, rows in photos]
        for output, kind in KINDS.items():
            if kind in kinds:
                scorer = functools.partial(new_scorer, kind)
                measure = _Measure(f"{kind} AP", truths, evaluation.detections, scorer, found)
                if measure.original >= SUSPICIOUS_AP:
                    self._measures[output] = measure
                elif output == "boxes":
                    raise ValueError(
                        f"the model's AP is only {measure.original:.4f}, so no loss could show: "
                        "give the annotations that fit it and these photos, or give none"
                    )

    def losses(self, detector: Detector, task: str) -> list[Loss]:
        found = [detector(photo) for photo in self.pixels(task)]
        return [measure.loss(found) for measure in self._measures.values()]

    def loss_of_boxes(self, found: Sequence[Found]) -> Loss:
        return self._measures["boxes"].loss(found)

    def no_losses(self) -> list[Loss]:
        return [
            Loss(each.name, each.original, 0.0, 0.0, each.scale) for each in self._measures.values()
        ]
