"""Pairs the detections of two runs one to one, in whatever order they come."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.overlap import sides
from roideploy_export._check.tensors import outliers, widened

# The rows of one image: `boxes`, and any of `scores`, `labels` and further outputs such as masks.
Detections = Mapping[str, Any]  # as `roideploy.Detections` holds them, from any source

# A box is decoded from an anchor or a proposal, so a tiny one has the rounding of a larger one.
_MIN_SIDE = 32
_ANGLE_UNITS = 2  # which turn a box's ends by as much as its sides may change


@dataclass(frozen=True)
class Pairing:
    rows: Array  # of the first run
    partners: Array  # their rows in the second
    missing: Array  # the first run's rows that have no partner
    extra: Array  # and the second's

    @property
    def lone(self) -> int:
        return self.missing.size + self.extra.size


def distances(expected: Detections, found: Detections, tolerance: float) -> Array:
    """[N,M], in units of what is allowed: rows may be partners up to 1."""
    boxes, others = (rows["boxes"].astype(np.float32) for rows in (expected, found))
    unit = max(tolerance, 1e-30)
    # Boxes that run from 0 to 1 are measured against the picture.
    least_side = _MIN_SIDE if np.abs(boxes).max(initial=0) > 2 else 0.1
    slack = unit * (np.abs(sides(boxes)).max(1, keepdims=True) + least_side)
    gaps: Array = np.zeros((len(boxes), len(others)), np.float32)
    for column in range(boxes.shape[1]):
        allowed = slack if column < 4 else unit * _ANGLE_UNITS
        gaps = np.maximum(gaps, np.abs(boxes[:, column, None] - others[:, column]) / allowed)
    if "scores" in expected:
        scores = expected["scores"].astype(np.float32)[:, None]
        slack = unit * np.maximum(np.abs(scores), 1)
        gaps = np.maximum(gaps, np.abs(scores - found["scores"].astype(np.float32)) / slack)
    if "labels" in expected:
        gaps[expected["labels"][:, None] != found["labels"]] = np.inf
    return gaps


def further_outputs(rows: Detections) -> list[str]:
    return [name for name in rows if name not in ("boxes", "scores", "labels")]


def pair(expected: Detections, found: Detections, tolerance: float) -> Pairing:
    """Partners agree in their label, box and score."""
    gaps = distances(expected, found, tolerance)
    near = np.argwhere(gaps <= 1)
    partner_of: dict[int, int] = {}
    taken: set[int] = set()
    for row, other in near[np.argsort(gaps[gaps <= 1], kind="stable")].tolist():
        if row not in partner_of and other not in taken:
            partner_of[row] = other
            taken.add(other)
    rows, partners = np.array(sorted(partner_of.items()), int).reshape(-1, 2).T
    missing = np.setdiff1d(np.arange(gaps.shape[0]), rows)
    return Pairing(rows, partners, missing, np.setdiff1d(np.arange(gaps.shape[1]), partners))


def unlike_partners(
    expected: Detections, found: Detections, pairing: Pairing, tolerance: float
) -> dict[tuple[str, int], float]:
    """For each further output and row in which partners differ too much, by how much."""
    gaps = {}
    for name in further_outputs(expected):
        wanted, given = expected[name][pairing.rows], found[name][pairing.partners]
        for row, first, second, wrong in zip(
            pairing.rows.tolist(), wanted, given, outliers(wanted, given, tolerance), strict=True
        ):
            if wrong.any():
                gaps[name, row] = float(np.abs(widened(first) - widened(second)).max())
    return gaps


def largest_gap(name: str, expected: Detections, found: Detections, pairing: Pairing) -> float:
    """In one output, between partners."""
    gaps = expected[name][pairing.rows].astype(np.float32) - found[name][pairing.partners]
    return float(np.abs(gaps).max(initial=0))


def describe_row(rows: Detections, row: int) -> str:
    parts = [f"box {np.round(rows['boxes'][row].astype(float), 2).tolist()}"]
    if "labels" in rows:
        parts.append(f"label {rows['labels'][row]}")
    if "scores" in rows:
        parts.append(f"score {float(rows['scores'][row]):.4g}")
    return f"row {row} ({', '.join(parts)})"
