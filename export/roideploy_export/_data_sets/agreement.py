"""How well a rounded model agrees with its original, from 0 to 1, where no truth is known.

A detector is not held to the original's own boxes. The least change makes it choose another of
several boxes that are as good, which costs no AP. What stands for the truth is what the original
finds in a second view of each photo. Both are scored against that, so only a loss shows.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.settings import Size
from roideploy_export._check.pairing import Detections
from roideploy_export._check.tensors import Arrays, is_exact
from roideploy_export._data_sets.average_precision import (
    BOXES,
    KINDS,
    NO_LIMIT,
    ROTATED,
    Scorer,
    as_records,
    box_of,
)
from roideploy_export._data_sets.data_set import Record

STEADY = 0.2  # the least AP of an original whose second views can stand for the truth
SURE = 0.5  # the score from which a detection stands for an object. If none has it, all do
_SIGMA = 0.07  # about the mean of those of COCO's keypoints


def with_margins(pixels: Array, top: int, left: int) -> Array:
    """Of [H,W,C]. It moves the objects, and a detector's resizing then makes them smaller."""
    return np.pad(pixels, ((top, 0), (left, 0), (0, 0)), "edge")


def without_margins(found: Detections, top: int, left: int, size: Size) -> Detections:
    """Moves the detections back into a picture of that size. Those in the margins are dropped."""
    points = found["corners"] if "corners" in found else found["boxes"].reshape(-1, 2, 2)
    points = points - [left, top]
    rows = np.flatnonzero((points.mean(1) > 0).all(1))
    moved: dict[str, Any] = {name: found[name][rows] for name in ("labels", "scores")}
    if "corners" in found:
        moved["corners"] = points[rows]
    else:
        moved["boxes"] = points[rows].clip(0).reshape(-1, 4)
    if "masks" in found:
        masks: Any = found["masks"]
        moved["masks"] = [rle.in_window(masks[row], top, left, size) for row in rows]
    if "keypoints" in found:
        moved["keypoints"] = found["keypoints"][rows] - [left, top, 0]
    return moved


def _as_object(record: Record) -> Record:
    points = len(record.get("keypoints", ())) // 3
    area = box_of(record)[2] * box_of(record)[3]
    visible = np.where([1, 1, 0], np.reshape(record.get("keypoints", ()), (points, 3)), 2)
    return record | {
        "iscrowd": 0,
        "area": area,
        "keypoints": visible.ravel().tolist(),
        "num_keypoints": points,
    }


class SecondViews:
    """`found` has the original's detections in each, moved back into the photo."""

    def __init__(self, found: Sequence[Detections]) -> None:
        least = SURE if any((rows["scores"] >= SURE).any() for rows in found) else -math.inf
        self._labels = {n: n for rows in found for n in rows["labels"].tolist()}
        self._objects = [
            [_as_object(each) for each in as_records(rows, self._labels) if each["score"] >= least]
            for rows in found
        ]

    def objects(self, output: str) -> list[list[Record]]:
        """For each photo, those that can be found in that output."""
        if output != "masks":
            return self._objects
        return [[e for e in each if rle.area(e["segmentation"])] for each in self._objects]

    def detections(self, found: Detections) -> list[Record]:
        return list(as_records(found, self._labels))

    def scorer(self, output: str, like: Detections) -> Scorer:
        kind = ROTATED if KINDS[output] == BOXES and "corners" in like else KINDS[output]
        sigmas = [_SIGMA] * like["keypoints"].shape[1] if output == "keypoints" else None
        return Scorer(kind, self._labels, limit=NO_LIMIT, sigmas=sigmas)

    def precisions(self, found: Sequence[Detections], outputs: Collection[str]) -> dict[str, float]:
        """The AP of each of those outputs that has anything to compare."""
        figures: dict[str, float] = {}
        if not self._labels:
            return figures
        for output in outputs:
            scorer = self.scorer(output, found[0])
            for own, rows in zip(self.objects(output), found, strict=True):
                scorer.add(own, self.detections(rows))
            if (figure := scorer.precision().figures["AP"]) is not None:
                figures[output] = figure
        return figures


def score_agreement(original: Sequence[Detections], found: Sequence[Detections]) -> float | None:
    """Of the sums of the best scores, since AP sees only their order. None if there are none."""
    sums = np.zeros(2)
    for expected, rows in zip(original, found, strict=True):
        wanted = expected["scores"].astype(np.float64)
        sure = wanted[wanted >= min(SURE, wanted.max(initial=-math.inf))]
        sums += sure.sum(), np.sort(rows["scores"])[::-1][: len(sure)].sum()
    return float(sums.min() / sums.max()) if sums[0] > 0 else None


def segment_agreement(original: Sequence[Any], found: Sequence[Any]) -> dict[str, float]:
    """The share of pixels that keep their label, of those in a segment. Empty if none are."""
    agreement = OutputAgreement()
    for pair in zip(original, found, strict=True):
        if pair[0].segments is not None:
            expected, given = ({"segments": _label_map(side)} for side in pair)
            agreement.add(expected, given)
    return agreement.figures()


def _label_map(found: Any) -> Array:
    """Each pixel's label plus one, or 0."""
    labels = np.array([0, *(segment["label"] + 1 for segment in found.segments)])
    return np.asarray(labels[found.segment_map])


class OutputAgreement:
    """For any other output, 1 less the error's share of its root mean square."""

    def __init__(self) -> None:
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))  # errors and sizes
        self._is_exact: dict[str, bool] = {}

    def add(self, expected: Arrays, found: Mapping[str, Array]) -> None:
        for name, wanted in expected.items():
            if wanted.shape != found[name].shape:
                self._sums[name] += math.inf, 1
            elif is_exact(wanted):
                # Zeros, such as a background, would hide the loss of all else.
                counted = (wanted != 0) | (found[name] != 0)
                self._sums[name] += np.count_nonzero(wanted != found[name]), counted.sum()
            else:
                values = wanted.astype(np.float64)
                self._sums[name] += np.square(found[name] - values).sum(), np.square(values).sum()
            self._is_exact[name] = is_exact(wanted)

    def figures(self) -> dict[str, float]:
        """By output, for those that had anything to compare."""
        figures = {}
        for name, (error, size) in self._sums.items():
            if size or error:
                share = error / size if size and math.isfinite(error) else 1.0
                figures[name] = max(1 - (share if self._is_exact[name] else math.sqrt(share)), 0.0)
        return figures
