"""Compares what `Detector` or an end-to-end graph finishes with what the framework returns."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.keypoints import enlarge_heatmaps
from roideploy._detector.masks import resampled_cells
from roideploy._detector.results import boxes_in_photo, finish, photo_ratio
from roideploy._detector.settings import Settings, Size
from roideploy_export._check.tensors import Difference, difference, is_exact
from roideploy_export._detectors.reference import Results

Rows = Mapping[str, Array]

_RESULTS = "the results in the photo's pixels"
# An end-to-end graph follows only the highest peaks of a first look. In a map of noise, it may
# then take a peak that is lower by this share of the map's range, for this share of the points.
_LOWER_PEAK, _MAX_LOWER_PEAKS = 0.05, 0.02


class _Peaks:
    """One detection's heat maps, enlarged to its box."""

    def __init__(self, row: Rows, ratio: Array) -> None:
        self._box, self._ratio = row["boxes"][0], ratio
        self._maps = enlarge_heatmaps(row["keypoint_heatmaps"][0], self._box)
        self.highest = self._maps.max((1, 2))
        self.range = self.highest - self._maps.min((1, 2))

    def locate(self, points: Array) -> tuple[Array, Array]:
        """For points [1,K,3], each one's pixel, and how far it is below the highest.

        That is infinite for a point that is on no pixel's centre.
        """
        box, sides = self._box, np.array(self._maps.shape[:0:-1])
        cell_size = np.maximum(box[2:] - box[:2], 1) / sides
        places = np.nan_to_num((points[0, :, :2] / self._ratio - box[:2]) / cell_size - 0.5)
        cells = places.round().clip(0, sides - 1).astype(int)
        heights = self._maps[np.arange(len(cells)), cells[:, 1], cells[:, 0]]
        on_a_cell = (np.abs(places - cells) < 0.05).all(1)
        return cells, np.where(on_a_cell, self.highest - heights, np.inf)


def _tied_keypoints(
    peaks: _Peaks, found: Array, expected: Array, tolerance: float
) -> tuple[Array, Array]:
    """[1,K]: whether the two lie on peaks that are as high, and whether ours is a little lower."""
    (cells, below), (other_cells, other_below) = peaks.locate(found), peaks.locate(expected)
    slack = tolerance * (np.abs(peaks.highest) + 1)
    elsewhere = (cells != other_cells).any(1) & (other_below <= slack)
    is_lower = (below > slack) & (below <= _LOWER_PEAK * peaks.range)
    return (elsewhere & (below <= slack))[None], (elsewhere & is_lower)[None]


def _resampling_error(mask: Array, box: Array) -> float:
    """The most by which an end-to-end graph's resampled mask can be off.

    A bend of the mask is missed by half a pixel at most, and not at all where the box is small.
    """
    error = 0.0
    for axis, (start, end) in enumerate(box.reshape(2, 2).T[::-1]):
        cells = mask.shape[axis]
        if np.ceil(end) - np.floor(start) + 2 > resampled_cells(cells):
            bend = np.abs(np.diff(np.pad(mask, 2), 2, axis)).max()
            error += float(bend * 0.5 * cells / (end - start))
    return error


def _tied_pixels(
    settings: Settings, row: Rows, masks: Array, expected: Array, original: Size, slack: float
) -> Array:
    """Those of a mask of booleans or bytes that an error of `slack` may have changed."""
    if masks.dtype == np.uint8:
        return np.asarray(np.abs(masks.astype(np.int16) - expected) <= 1 + int(255 * slack))
    wider, narrower = (
        finish(dataclasses.replace(settings, mask_threshold=threshold), row, original)["masks"]
        for threshold in np.maximum(settings.mask_threshold + np.array([-slack, slack]), 0)
    )
    return np.asarray(wider != narrower)


class _RowComparer:
    def __init__(self, settings: Settings, original: Size, tolerance: float) -> None:
        self._settings, self._original, self._tolerance = settings, original, tolerance
        self.lower_peaks = 0

    def _excused_points(self, row: Rows, found: Array, expected: Array) -> dict[str, Array]:
        peaks = _Peaks(row, photo_ratio(self._settings, self._original))
        tied, lower = _tied_keypoints(peaks, found, expected, self._tolerance)
        self.lower_peaks += int(lower.sum())
        columns = (tied[..., None] & [True, True, False]) | lower[..., None]
        return {"keypoints": columns, "keypoints_scores": lower}

    def compare(
        self, row: Rows, finished: Rows, expected: Rows, by_graph: bool
    ) -> Iterator[Difference]:
        excused = {}
        if "keypoints" in expected and finished["keypoints"].shape == expected["keypoints"].shape:
            excused = self._excused_points(row, finished["keypoints"], expected["keypoints"])
        for name, wanted in expected.items():
            found, tied = finished[name], excused.get(name)
            if name == "masks" and found.shape == wanted.shape:
                covered = (found != 0) | (wanted != 0)
                if is_exact(found) and (found != wanted).any():
                    slack = self._tolerance
                    if by_graph:
                        slack += _resampling_error(row["masks"][0], expected["boxes"][0])
                    tied = _tied_pixels(self._settings, row, found, wanted, self._original, slack)
                    tied = tied[covered]
                found, wanted = found[covered], wanted[covered]
            if name == "keypoints" and tied is not None:  # a score may be far below a pixel
                scores = wanted[..., 2:], found[..., 2:]
                yield difference(_RESULTS, *scores, self._tolerance, tied[..., 2:])
                wanted, found, tied = (values[..., :2] for values in (wanted, found, tied))
            yield difference(_RESULTS, wanted, found, self._tolerance, tied)


def compare_finishing(
    settings: Settings,
    rows: Rows,
    expected: Results,
    original: Size,
    tolerance: float,
    by_graph: Rows | None = None,
) -> Iterator[Difference]:
    """`rows` are the framework's own, from before it finished them.

    `by_graph` is what an end-to-end graph made of them. Without it, `Detector` finishes them.
    """

    def only(table: Results, n: int) -> Rows:
        return {name: values[n : n + 1] for name, values in table.items()}

    kept = np.flatnonzero(boxes_in_photo(settings, rows["boxes"].astype(np.float32), original)[1])
    given = {name: values[kept] for name, values in rows.items()} if by_graph is None else by_graph
    finishing = dataclasses.replace(settings, end_to_end=by_graph is not None)
    empty = finish(finishing, {name: values[:0] for name, values in given.items()}, original)
    names = [name for name in empty if name != "corners"]  # which no framework gives
    counts = {len(kept), len(given["boxes"]), len(expected.get("boxes", ()))}
    if set(names) != expected.keys() or len(counts) > 1:
        fault = (
            f"are {len(given['boxes'])} rows of {', '.join(names)} from the file, and "
            f"{len(next(iter(expected.values())))} of {', '.join(expected)} from PyTorch"
        )
        yield Difference("the results", 1, math.inf, fault=fault)
        return
    comparer = _RowComparer(settings, original, tolerance)
    # One at a time, since a pasted mask is a photo's size.
    for place, n in enumerate(kept.tolist()):
        row, wanted = only(rows, n), only(expected, place)
        finished = finish(finishing, only(given, place), original)
        if by_graph is not None and "corners" in finished:
            wanted = {**wanted, "corners": finish(settings, row, original)["corners"]}
        yield from comparer.compare(row, finished, wanted, by_graph is not None)
    points = expected["keypoints"][..., 0].size if "keypoints" in expected else 0
    if comparer.lower_peaks > (0 if by_graph is None else 1 + _MAX_LOWER_PEAKS * points):
        fault = f"have {comparer.lower_peaks} of {points} keypoints off their heat maps' peaks"
        yield Difference(_RESULTS, points, math.inf, fault=fault)
