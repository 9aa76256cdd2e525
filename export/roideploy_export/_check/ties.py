"""Shows from a model's outputs alone that a difference sits on a tie or a threshold.

The original runs again on inputs with a little noise. What then flips, with all else as it was,
could as well have been flipped by rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.overlap import areas, intersections
from roideploy_export._check.pairing import Detections, distances, pair, unlike_partners
from roideploy_export._check.tensors import Arrays, allowances, is_exact, outliers, widened

Run = Callable[[Arrays], Arrays]

_MAX_RUNS = 48
_PATIENCE = 16  # runs in a row that explain nothing more
# Rows should drift by these multiples of what they differ between the two runs, and within these
# shares of the tolerance.
_AIMED_MULTIPLES = (2, 4, 1)
_MIN_DRIFT, _MAX_DRIFT = 0.01, 0.4
_SAME_OBJECT_IOU = 0.5


def _nudged(feeds: Arrays, size: float, random: np.random.Generator) -> Arrays:
    def nudge(array: Array) -> Array:
        if array.dtype == np.uint8 and array.ndim >= 3:  # a picture: some pixels move by one step
            moved = random.random(array.shape) < 64 * size
            steps = moved * random.choice([-1, 1], array.shape)
            return np.asarray((array + steps).clip(0, 255), np.uint8)
        if is_exact(array) or not array.size:
            return array
        values = widened(array)
        noise = size * np.abs(values).mean() * random.standard_normal(values.shape, np.float32)
        if array.ndim <= 2:  # a column of whole numbers may hold indices or sizes
            noise = noise * np.atleast_1d(values != values.round()).any(0)
        return np.asarray(values + noise).astype(array.dtype)

    return {name: nudge(array) for name, array in feeds.items()}


def tied_values(
    run: Run, feeds: Arrays, expected: Arrays, found: Arrays, tolerance: float
) -> dict[str, Array]:
    """For each output of the right shape, the wrong values that the original gives when nudged."""
    names = [name for name in expected if expected[name].shape == found[name].shape]
    wrong = {name: outliers(expected[name], found[name], tolerance) for name in names}
    tied = {name: np.zeros_like(mask) for name, mask in wrong.items()}
    random = np.random.default_rng(0)
    for n in range(_PATIENCE):
        open_names = [name for name in names if (wrong[name] & ~tied[name]).any()]
        if not open_names:
            break
        nudged = run(_nudged(feeds, tolerance / 8 / 2 ** (n % 3), random))
        for name in open_names:
            if nudged[name].shape != found[name].shape:
                continue
            same = nudged[name] == found[name]
            if not is_exact(found[name]):
                # A mere drift towards the wrong value is no tie: the jump must make up the gap.
                target = widened(found[name])
                gaps = np.abs(widened(expected[name]) - target)
                limits = np.minimum(allowances(target, tolerance), gaps / 4)
                same = np.abs(widened(nudged[name]) - target) <= limits
            tied[name] |= wrong[name] & same
    return tied


def _drift(expected: Detections, nudged: Detections, tolerance: float) -> float | None:
    """How far a usual row has moved, as a share of the tolerance."""
    nearest = distances(expected, nudged, tolerance).min(1, initial=np.inf)
    nearest = nearest[nearest < 20]
    return float(np.median(nearest)) if nearest.size else None


def _vanished(rows: Array, expected: Detections, nudged: Detections, strays: Array) -> Array:
    """Those for which none of the nudged run's `strays` stands in the same place."""
    others = nudged["boxes"][strays].astype(np.float32)

    def is_replaced(row: int) -> bool:
        box = expected["boxes"][row].astype(np.float32)
        shared = intersections(others, box)
        in_place = shared > _SAME_OBJECT_IOU * (areas(others) + areas(box) - shared)
        return bool((in_place & (nudged["labels"][strays] == expected["labels"][row])).any())

    return np.array([row for row in rows if not is_replaced(row)], int)


@dataclass
class Unexplained:
    """How two runs of a detector differ."""

    missing: Array  # the first one's rows that have no partner
    extra: Array  # and the second's
    unlike: dict[tuple[str, int], float]  # as `unlike_partners` gives them

    def __len__(self) -> int:
        return self.missing.size + self.extra.size + len(self.unlike)


def explain_rows(
    run: Callable[[Arrays], Detections],
    feeds: Arrays,
    expected: Detections,
    found: Detections,
    left: Unexplained,
    tolerance: float,
) -> None:
    """Takes from `left` the rows that the original loses or gains when it is nudged.

    The noise is scaled to how much the rows that agree differ, so it stands for that rounding.
    A mask or a heat map follows its box. So it may differ by twice as much as it then moves.
    """
    random, size, last_success = np.random.default_rng(0), tolerance / 32, 0
    seen_drift = max(_drift(expected, found, tolerance) or 0, _MIN_DRIFT)
    for n in range(_MAX_RUNS):
        before = len(left)
        if not before or n - last_success > _PATIENCE:
            break
        nudged = run(_nudged(feeds, size, random))
        drift = _drift(expected, nudged, tolerance)
        if drift is None or drift < min(8 * seen_drift, _MAX_DRIFT):
            with_first, with_second = (pair(rows, nudged, tolerance) for rows in (expected, found))
            # A row that has only moved, or has made way for one that the second run lacks, stays.
            strays = np.intersect1d(with_first.extra, with_second.extra)
            lost = _vanished(with_first.missing, expected, nudged, strays)
            left.missing = np.setdiff1d(left.missing, lost)
            left.extra = np.setdiff1d(left.extra, with_second.rows)
            moves = unlike_partners(expected, nudged, with_first, tolerance / 4)
            left.unlike = {k: gap for k, gap in left.unlike.items() if gap > 2 * moves.get(k, 0)}
        if drift is not None:
            aim = min(_AIMED_MULTIPLES[n % len(_AIMED_MULTIPLES)] * seen_drift, _MAX_DRIFT / 2)
            size = min(size * float(np.clip(aim / max(drift, 1e-9), 1 / 8, 4)), tolerance)
        if len(left) < before:
            last_success = n
