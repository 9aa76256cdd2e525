"""Compares the segments that `Detector` makes with those of the framework."""

from collections.abc import Iterator, Sequence

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import panoptic, rle
from roideploy._detector.settings import Settings
from roideploy_export._check.tensors import TOLERANCE, Difference, difference
from roideploy_export._detectors.reference import SEGMENTED, Results

_SEGMENTS = "the segments"


def _first_pixels(ids: Array) -> Array:
    """Names each pixel's segment by where that begins, whatever its id."""
    _, firsts, places = np.unique(ids, return_index=True, return_inverse=True)
    return np.asarray(firsts[places])


def compare_segments(
    settings: Settings, logits: Array, padded: Sequence[int], results: Results
) -> Iterator[Difference]:
    """Both steps start from the framework's own values, so that no tie is carried on."""
    own = results[SEGMENTED]
    channels = panoptic.best_channels(settings, logits, own.ids.shape, padded)
    is_tied = own.margins <= TOLERANCE * np.abs(logits).max()
    yield difference("the semantic classes", own.channels, channels, 0, is_tied)
    masks = [rle.from_pixels(mask) for mask in results["masks"]]
    ids, segments = panoptic.merge(settings, results, masks, own.channels)
    labels = np.array([-1, *(segment["label"] for segment in segments)])[ids]
    yield difference(_SEGMENTS, own.labels, labels, 0)
    yield difference(_SEGMENTS, _first_pixels(own.ids), _first_pixels(ids), 0)
