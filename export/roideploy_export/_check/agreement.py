"""How well a rounded model agrees with its original, from 0 to 1, where no truth is known."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.rotated import corners
from roideploy_export._check.average_precision import (
    BOXES,
    KEYPOINTS,
    MASKS,
    Scorer,
    area_of,
    as_records,
)
from roideploy_export._check.outputs import split_detections
from roideploy_export._check.pairing import Detections
from roideploy_export._check.tensors import Arrays, is_exact

# The original's detections from this score on stand for the truth. If it has none, all do.
_LEAST_SCORES = (0.5, -math.inf)
_KINDS = {"boxes": BOXES, "masks": MASKS, "keypoints": KEYPOINTS}
_SIGMA = 0.07  # about the mean of those of COCO's keypoints


def _named(rows: Mapping[str, Array]) -> Detections:
    """From a graph's outputs. torchvision's own export has the finished masks and keypoints."""
    found: dict[str, Any] = {name: rows[name] for name in ("boxes", "scores", "labels")}
    if found["boxes"].shape[1] == 5:
        found["corners"] = corners(found["boxes"])
    for values in rows.values():
        if values.ndim == 4 and values.shape[1] == 1:
            found["masks"] = [rle.from_pixels(mask) for mask in values]
        elif values.ndim == 3 and values.shape[2] == 3:
            found["keypoints"] = values
    return found


class Agreement:
    """For detections, COCO's AP with the original's as the truth.

    For other outputs, 1 less the error's share of their root mean square. It must be closed.
    """

    def __init__(self) -> None:
        self._scorers: dict[tuple[float, str], Scorer] = {}
        self._open = contextlib.ExitStack()
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))  # errors and sizes
        self._score_sums = np.zeros(2)  # AP sees only their order
        self._is_exact: dict[str, bool] = {}

    def close(self) -> None:
        self._open.close()

    def add_detections(self, expected: Detections, found: Detections) -> None:
        labels = {label: label for rows in (expected, found) for label in rows["labels"].tolist()}
        originals, detections = (list(as_records(rows, labels)) for rows in (expected, found))
        if len(wanted := expected["scores"].astype(np.float64)):
            sure = wanted[wanted >= min(_LEAST_SCORES[0], wanted.max())]
            self._score_sums += sure.sum(), np.sort(found["scores"])[::-1][: len(sure)].sum()
        points = expected["keypoints"].shape[1] if "keypoints" in expected else 0
        for output in (name for name in _KINDS if name in expected):
            kind = _KINDS[output]
            objects = [
                record | {"iscrowd": 0, "area": area_of(record, BOXES), "num_keypoints": points}
                for record in originals
                if kind != MASKS or area_of(record, MASKS)
            ]
            for least in _LEAST_SCORES:
                if (scorer := self._scorers.get((least, output))) is None:
                    scorer = self._scorers[least, output] = Scorer(
                        kind, (), [_SIGMA] * points, limited=False
                    )
                    self._open.callback(scorer.close)
                scorer.include(labels)
                scorer.add([record for record in objects if record["score"] >= least], detections)

    def add_outputs(self, expected: Arrays, found: Arrays) -> None:
        originals, images = split_detections(expected), split_detections(found)
        if originals and images:
            for original, image in zip(originals, images, strict=True):
                self.add_detections(_named(original), _named(image))
            return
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
        figures: dict[str, float] = {}
        for (_, output), scorer in self._scorers.items():
            if output not in figures and scorer.has_objects:
                figures[output] = scorer.precision().figures["AP"] or 0.0
        if self._score_sums[0] > 0:
            figures["scores"] = float(self._score_sums.min() / self._score_sums.max())
        for name, (error, size) in self._sums.items():
            if size or error:
                share = error / size if size and math.isfinite(error) else 1.0
                figures[name] = max(1 - (share if self._is_exact[name] else math.sqrt(share)), 0.0)
        return figures
