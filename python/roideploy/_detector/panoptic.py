"""Merges a photo's detections and its semantic classes into segments that do not overlap."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.settings import Settings, Size

Segment = dict[str, Any]

_BAND_VALUES = 2**21  # that are enlarged at once


def _taps(new: int, old: int, places: Array) -> tuple[Array, Array]:
    """The two old cells that a bilinear resize reads for each new place, and their weights."""
    at = np.maximum(np.float32(old / new) * (places.astype(np.float32) + 0.5) - 0.5, 0)
    low = np.minimum(at.astype(int), old - 1)
    fraction = at - low
    return np.stack([low, np.minimum(low + 1, old - 1)]), np.stack([1 - fraction, fraction])


def _to_photo(cells: int, padded: int, image: int, photo: int) -> Array:
    """[photo,cells]. An axis is enlarged to the graph's input, cut to the image, and resized."""
    pixels, outer = _taps(photo, image, np.arange(photo))
    sources, inner = _taps(padded, cells, pixels)
    matrix = np.zeros((photo, cells), np.float32)
    np.add.at(matrix, (np.arange(photo), sources), inner * outer)
    return matrix


def best_channels(
    settings: Settings, logits: Array, size: Size, padded: Sequence[int] | None = None
) -> Array:
    """From the semantic head's [S,h,w] to [H,W]. `padded` is given if a batch has set it."""
    resized = settings.resized(*size)
    padded, image = padded or settings.padded(resized), settings.bordered(resized)
    down = _to_photo(logits.shape[1], padded[0], image[0], size[0])
    across = _to_photo(logits.shape[2], padded[1], image[1], size[1])
    cells = np.ascontiguousarray(logits.transpose(1, 2, 0), np.float32)
    wide: dict[int, Array] = {}  # the rows of cells that a band reads, as wide as the photo
    best, step = np.empty(size, np.int64), max(_BAND_VALUES // (size[1] * len(logits)), 1)
    for top in range(0, size[0], step):
        weights = down[top : top + step]
        rows = np.flatnonzero(weights.any(0)).tolist()
        wide = {row: wide[row] if row in wide else (across @ cells[row]).ravel() for row in rows}
        band = weights[:, rows] @ np.stack(list(wide.values()))
        best[top : top + step] = band.reshape(len(band), size[1], -1).argmax(2)
    return best


def merge(
    settings: Settings, found: Mapping[str, Any], masks: Sequence[rle.RLE], channels: Array
) -> tuple[Array, list[Segment]]:
    """Each pixel's id, or 0, and the segments. Things are laid best first, and then the stuff."""
    rules, ids = settings.panoptic, np.zeros(channels.shape, np.int32)
    assert rules is not None
    segments: list[Segment] = []

    def add(label: int, area: int, detection: int | None) -> int:
        facts = {"label": label, "is_thing": detection is not None, "area": area}
        segments.append({"id": len(segments) + 1, **facts, "detection": detection})
        return len(segments)

    for n in np.argsort(-found["scores"], kind="stable").tolist():
        if float(found["scores"][n]) < rules.min_score:
            break
        left, top, inside = rle.cropped(masks[n])
        window = ids[top : top + inside.shape[0], left : left + inside.shape[1]]
        free = inside & (window == 0)
        area, whole = int(free.sum()), int(inside.sum())
        if area and (whole - area) / whole <= rules.max_overlap:
            window[free] = add(int(found["labels"][n]), area, n)

    is_free = ids == 0
    first = 1 if settings.rules.has_things_first else 0  # the first channel of stuff
    areas = np.bincount(channels[is_free], minlength=rules.stuff + 1)
    id_of_channel = np.zeros(len(areas), np.int32)
    for stuff, area in enumerate(areas[first : first + rules.stuff].tolist()):
        if area >= max(rules.min_stuff_area, 1):
            id_of_channel[first + stuff] = add(rules.things + stuff, area, None)
    return np.where(is_free, id_of_channel[channels], ids), segments
