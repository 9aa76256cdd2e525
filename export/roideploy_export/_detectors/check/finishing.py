"""Compares what `Detector` does after the graph with what the framework returns."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from roideploy._detector.keypoints import enlarge_heatmaps
from roideploy._detector.resize import Array
from roideploy._detector.results import finish, photo_ratio
from roideploy._detector.settings import Settings, Size
from roideploy_export._check.tensors import Difference, difference, is_exact

Rows = Mapping[str, Array]

_RESULTS = "the results in the photo's pixels"


def _tied_keypoints(rows: Rows, expected: Rows, ratio: Array, tolerance: float) -> Array:
    """[1,K,1]: whether the framework's point lies on a peak that is as high as ours."""
    box = rows["boxes"][0]
    maps = enlarge_heatmaps(rows["keypoint_heatmaps"][0], box)
    cell_size = np.maximum(box[2:] - box[:2], 1) / maps.shape[:0:-1]
    places = (expected["keypoints"][0, :, :2] / ratio - box[:2]) / cell_size - 0.5
    x, y = places.round().astype(int).clip(0, np.array(maps.shape[:0:-1]) - 1).T
    peaks = maps.max((1, 2))
    as_high = peaks - maps[np.arange(len(maps)), y, x] <= tolerance * (np.abs(peaks) + 1)
    on_a_cell = (np.abs(places - np.stack([x, y], 1)) < 0.05).all(1)
    elsewhere = y * maps.shape[2] + x != maps.reshape(len(maps), -1).argmax(1)
    tied: Array = (as_high & on_a_cell & elsewhere)[None, :, None] & [True, True, False]
    return tied


def _tied_pixels(
    settings: Settings, row: Rows, masks: Array, expected: Array, original: Size, tolerance: float
) -> Array:
    """Those of a mask of booleans or bytes that a rounding may have changed."""
    if masks.dtype == np.uint8:
        return np.asarray(np.abs(masks.astype(np.int16) - expected) <= 1)
    wider, narrower = (
        finish(dataclasses.replace(settings, mask_threshold=threshold), row, original)["masks"]
        for threshold in np.maximum(settings.mask_threshold + np.array([-tolerance, tolerance]), 0)
    )
    return np.asarray(wider != narrower)


def _compare_row(
    settings: Settings, row: Rows, expected: Rows, original: Size, tolerance: float
) -> Iterator[Difference]:
    finished = finish(settings, row, original)
    for name, wanted in expected.items():
        found, tied = finished[name], None
        if name == "keypoints":
            tied = _tied_keypoints(row, expected, photo_ratio(settings, original), tolerance)
        if name == "masks" and found.shape == wanted.shape:
            covered = (found != 0) | (wanted != 0)
            if is_exact(found) and (found != wanted).any():
                tied = _tied_pixels(settings, row, found, wanted, original, tolerance)[covered]
            found, wanted = found[covered], wanted[covered]
        yield difference(_RESULTS, wanted, found, tolerance, tied)


def compare_finishing(
    settings: Settings, rows: Rows, expected: Rows, original: Size, tolerance: float
) -> Iterator[Difference]:
    """`rows` are the framework's own, from before it finished them."""

    def only(table: Rows, n: int) -> Rows:
        return {name: values[n : n + 1] for name, values in table.items()}

    plain = {name: rows[name] for name in ("boxes", "scores", "labels")}
    kept = [
        n
        for n in range(len(rows["boxes"]))
        if finish(settings, only(plain, n), original)["boxes"].size
    ]
    empty = finish(settings, {name: values[:0] for name, values in rows.items()}, original)
    names = [name for name in empty if name != "corners"]  # which no framework gives
    if set(names) != expected.keys() or len(expected["boxes"]) != len(kept):
        fault = (
            f"are {len(kept)} rows of {', '.join(names)} from the file, and "
            f"{len(next(iter(expected.values())))} of {', '.join(expected)} from PyTorch"
        )
        yield Difference("the results", 1, math.inf, fault=fault)
        return
    for place, n in enumerate(kept):  # one at a time, since a pasted mask is a photo's size
        yield from _compare_row(settings, only(rows, n), only(expected, place), original, tolerance)
