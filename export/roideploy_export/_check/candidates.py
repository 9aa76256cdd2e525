"""Decides whether selected boxes follow the rules of selection, but for rounding.

Two right runs differ where candidates tie in their scores, or sit on a threshold. So each candidate
is one that *must* be kept unless a better one suppresses it, one that *may* be, or neither.
"""

from dataclasses import dataclass, replace

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.overlap import areas, expanded, intersections, is_rotated, sides
from roideploy_export._check.pairing import Detections, describe_row
from roideploy_export._graph.selection import Selection


@dataclass(frozen=True)
class Candidates:
    """Those of one image."""

    boxes: Array  # [N,columns]
    scores: Array
    groups: Array  # levels or labels
    box_slack: Array  # how far rounding may move each coordinate
    score_slack: Array
    optional: Array  # an earlier top-k had to break a tie to keep or drop it
    outlines: Array  # the boxes whose overlaps count
    margins: Array  # [N,4]: how far rounding may move each of their sides


def _iou_bound(candidates: Candidates, rivals: Array, kept: int, sign: int) -> Array:
    """The greatest IoUs with `kept` that rounding allows, or with a `sign` of -1 the least."""

    def moved(rows: Array | int, outwards: int) -> Array:
        return expanded(candidates.outlines[rows], outwards * candidates.margins[rows])

    shared = intersections(moved(rivals, sign), moved(kept, sign))
    union = areas(moved(rivals, -sign)) + areas(moved(kept, -sign)) - shared
    bound: Array = np.minimum(shared / np.maximum(union, 1e-30), 1)
    return bound


def _admitted(candidates: Candidates, rules: Selection, sign: int) -> Array:
    boxes, slack = candidates.boxes, candidates.box_slack
    side_slack = slack[:, 2:4] if is_rotated(boxes) else slack[:, 2:] + slack[:, :2]
    shorter = (sides(boxes) + sign * side_slack).min(1)
    scores = candidates.scores + sign * candidates.score_slack
    admitted: Array = rules.min_score.admits(scores) & rules.min_side.admits(shorter)
    return admitted


def resembling(candidates: Candidates, among: Array, selected: Detections, row: int) -> Array:
    """Those of the indices `among` that the selected row may be."""
    near = np.abs(candidates.boxes[among] - selected["boxes"][row]) <= candidates.box_slack[among]
    among = among[near.all(1)]
    if "labels" in selected:
        among = among[candidates.groups[among] == selected["labels"][row]]
    if "scores" in selected:
        gaps = np.abs(candidates.scores[among] - selected["scores"][row])
        among = among[gaps <= candidates.score_slack[among]]
    return np.asarray(among)


def _weights(rules: Selection, ious: Array) -> Array:
    """The factors on the scores of the boxes that a kept one overlaps so much."""
    assert rules.decay is not None
    if rules.decay.method == "gaussian":
        return np.asarray(np.exp(-(ious**2) / rules.decay.sigma))
    return np.where(
        ious < rules.iou_threshold, 1, 1 - ious if rules.decay.method == "linear" else 0
    )


def _decayed(candidates: Candidates, rules: Selection, rivals: Array, kept: int) -> Candidates:
    """Each score stands in the middle of the range that rounding allows."""
    scores, slack = candidates.scores.copy(), candidates.score_slack.copy()
    least, greatest = (
        (scores[rivals] - sign * slack[rivals])
        * _weights(rules, _iou_bound(candidates, rivals, kept, sign))
        for sign in (+1, -1)
    )
    scores[rivals], slack[rivals] = (greatest + least) / 2, (greatest - least) / 2
    return replace(candidates, scores=scores, score_slack=slack)


def find_breach(candidates: Candidates, rules: Selection, selected: Detections) -> str | None:
    """Follows non-maximum suppression along `selected`, and says where that breaks the rules."""
    may = _admitted(candidates, rules, +1)
    must = _admitted(candidates, rules, -1) & ~candidates.optional
    most, fewest = may.sum(), must.sum()
    across_groups = rules.across_groups and most < rules.crowd

    def best_left() -> str:
        index = np.where(must, candidates.scores - candidates.score_slack, -np.inf).argmax()
        box = np.round(candidates.boxes[index].astype(float), 2).tolist()
        return f"the box {box} with the score {candidates.scores[index]:.4g}"

    for row in range(len(selected["boxes"])):
        options = resembling(candidates, np.flatnonzero(may), selected, row)
        if not options.size or row >= rules.max_output:
            return f"keeps {describe_row(selected, row)}, which the rules do not give"
        kept = options[candidates.scores[options].argmax()]
        least_scores = candidates.scores - candidates.score_slack
        if (must & (least_scores > candidates.scores[kept] + candidates.score_slack[kept])).any():
            return f"passes over {best_left()}"
        in_group = (candidates.groups == candidates.groups[kept]) | across_groups
        rivals = np.flatnonzero(may & in_group)
        if decay := rules.decay:
            candidates = _decayed(candidates, rules, rivals, kept)
            scores, slack, split = candidates.scores, candidates.score_slack, decay.split_threshold
            may &= (scores + slack >= decay.min_score) | (~in_group & (most >= split))
            must &= (scores - slack >= decay.min_score) | (~in_group & (fewest >= split))
        else:
            may[rivals] &= _iou_bound(candidates, rivals, kept, sign=-1) <= rules.iou_threshold
            must[rivals] &= _iou_bound(candidates, rivals, kept, sign=+1) <= rules.iou_threshold
        may[kept] = must[kept] = False
    if must.any() and len(selected["boxes"]) < rules.max_output:
        return f"drops {best_left()}"
    return None
