"""Compares two runs of a detector, whose rows need not come in the same order."""

from collections.abc import Mapping

import numpy as np

from roideploy._detector.resize import Array
from roideploy_export._compare import Difference

Detections = Mapping[str, Array]

# Candidates that tie, or that sit on a threshold, may go either way in two correct runs.
_MOST_UNPAIRED, _MOST_UNPAIRED_IF_STRICT = 0.25, 0.05


def pair(
    expected: Detections, found: Detections, pixels: float, score: float
) -> tuple[Array, Array]:
    """The rows that have a partner with the same label, box and score, and those partners."""
    if not len(expected["boxes"]) or not len(found["boxes"]):
        return np.zeros(0, int), np.zeros(0, int)
    gaps = np.abs(expected["boxes"][:, None] - found["boxes"]).max(2)
    gaps[expected["labels"][:, None] != found["labels"]] = np.inf
    gaps[np.abs(expected["scores"][:, None] - found["scores"]) > score] = np.inf
    rows = np.flatnonzero(gaps.min(1) <= pixels)
    return rows, gaps.argmin(1)[rows]


def compare_detections(
    expected: Detections, found: Detections, tolerance: float, strict: bool = False
) -> list[Difference]:
    """`tolerance` is for scores, and as a share of the greatest coordinate for boxes."""
    pixels = tolerance * float(np.abs(expected["boxes"]).max(initial=100))
    rows, partners = pair(expected, found, pixels, tolerance)
    total = max(len(expected["boxes"]), len(found["boxes"]))
    lone = total - len(rows)
    note = f"in that {lone} of {total} detections have no partner"
    spare = _MOST_UNPAIRED_IF_STRICT * total if strict else max(_MOST_UNPAIRED * total, total > 2)
    differences = [Difference("labels", lone, spare, note)]
    for name in expected.keys() - {"labels"}:
        gaps = [
            np.abs(expected[name][a] - found[name][b]) for a, b in zip(rows, partners, strict=True)
        ]
        if name in ("boxes", "scores"):
            largest = max((gap.max() for gap in gaps), default=0)
        else:  # a mask's edge can move by a pixel, and a keypoint jump between two equal peaks
            largest = np.median(
                [gap.max() if name == "masks" else np.median(gap) for gap in gaps] or [0]
            )
        scale = max(np.abs(expected[name][rows]).max(initial=0), 1) if name != "masks" else 10
        allowed = pixels if name == "boxes" else tolerance * scale
        differences.append(Difference(name, float(largest), float(allowed)))
    return sorted(
        differences, key=lambda difference: (difference.name != "labels", difference.name)
    )
