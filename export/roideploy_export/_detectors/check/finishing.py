"""Compares what `Detector` or an end-to-end graph finishes with what the framework returns."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.results import boxes_in_photo, finish, photo_ratio
from roideploy._detector.settings import Settings, Size
from roideploy_export._check.resampling import enlarge_heatmaps
from roideploy_export._check.tensors import Difference, difference, is_exact
from roideploy_export._detectors.reference import Results
from roideploy_export._graph.plain import resampled_cells

Rows = Mapping[str, Array]

_RESULTS = "the results in the photo's pixels"


class _Peaks:
    """One detection's heat maps, enlarged to its box."""

    def __init__(self, row: Rows, ratio: Array) -> None:
        self._box, self._ratio = row["boxes"][0], ratio
        self._maps = enlarge_heatmaps(row["keypoint_heatmaps"][0], self._box)
        self.highest = self._maps.max((1, 2))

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


def _tied_keypoints(peaks: _Peaks, found: Array, expected: Array, tolerance: float) -> Array:
    """[K]: whether the two lie on different peaks that are as high."""
    (cells, below), (other_cells, other_below) = peaks.locate(found), peaks.locate(expected)
    slack = tolerance * (np.abs(peaks.highest) + 1)
    return np.asarray((cells != other_cells).any(1) & (np.maximum(below, other_below) <= slack))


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


def _compare_row(
    settings: Settings,
    original: Size,
    tolerance: float,
    row: Rows,
    finished: Rows,
    expected: Rows,
    by_graph: bool,
) -> Iterator[Difference]:
    for name, wanted in expected.items():
        found, tied = finished[name], None
        if name == "masks" and found.shape == wanted.shape:
            covered = (found != 0) | (wanted != 0)
            if is_exact(found) and (found != wanted).any():
                slack = tolerance
                if by_graph:
                    slack += _resampling_error(row["masks"][0], expected["boxes"][0])
                tied = _tied_pixels(settings, row, found, wanted, original, slack)[covered]
            found, wanted = found[covered], wanted[covered]
        if name == "keypoints" and found.shape == wanted.shape:
            # A score may be far below a pixel, so it is compared apart.
            yield difference(_RESULTS, wanted[..., 2:], found[..., 2:], tolerance)
            peaks = _Peaks(row, photo_ratio(settings, original))
            tied = _tied_keypoints(peaks, found, wanted, tolerance)[None, :, None].repeat(2, 2)
            wanted, found = wanted[..., :2], found[..., :2]
        yield difference(_RESULTS, wanted, found, tolerance, tied)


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
    # One at a time, since a pasted mask is a photo's size.
    for place, n in enumerate(kept.tolist()):
        row, wanted = only(rows, n), only(expected, place)
        finished = finish(finishing, only(given, place), original)
        if by_graph is not None and "corners" in finished:
            wanted = {**wanted, "corners": finish(settings, row, original)["corners"]}
        yield from _compare_row(
            settings, original, tolerance, row, finished, wanted, by_graph is not None
        )
