"""Lets an end-to-end detector be compared with another, or with a plain one.

Both take photos, and their results are put in one form that no rounding makes jump.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rotated
from roideploy._detector.inputs import prepare
from roideploy._detector.masks import Masks
from roideploy._detector.results import boxes_in_photo, finish
from roideploy._detector.rows import live_rows, padded
from roideploy._detector.settings import (
    BOXES_INPUT,
    COUNT_INPUT,
    PHOTO_INPUT,
    SEMANTIC,
    Settings,
    Size,
)
from roideploy._runtime.runner import Runner, cast_feeds
from roideploy_export._check.outputs import padding_fault
from roideploy_export._check.pairing import pair
from roideploy_export._check.resampling import linear_at, linear_matrix
from roideploy_export._check.tensors import Arrays
from roideploy_export._graph.plain import cells_of_head

_FILLED = "filled cells"
_MAX_MARGIN = 4096


class PreparingRunner:
    """A plain detector that takes photos."""

    def __init__(self, runner: Runner, settings: Settings) -> None:
        self._runner, self._settings = runner, settings
        own = {
            name: runner.dtypes[name] for name in (BOXES_INPUT, COUNT_INPUT) if settings.takes_boxes
        }
        self.dtypes: Mapping[str, np.dtype[np.generic]] = {
            PHOTO_INPUT: np.dtype(settings.photo_dtype),
            **own,
        }
        self.metadata = runner.metadata

    def __call__(self, feeds: Arrays) -> dict[str, Array]:
        given = zip(feeds.get(BOXES_INPUT, ()), feeds.get(COUNT_INPUT, ()), strict=True)
        boxes = [rows[:count] for rows, count in given]
        prepared = prepare(self._settings, list(feeds[PHOTO_INPUT]), np.dtype(np.float32), boxes)
        return self._runner(cast_feeds(self._runner, prepared))


def _sampling(start: float, end: float, length: int, cells: int) -> tuple[slice, Array]:
    """The box's pixels, and [cells+1,pixels] to read them between the head's cells.

    A resampled mask is exact there.
    """
    first = min(max(math.floor(start) - 1, 0), length - 1)
    stop = max(min(math.ceil(end) + 1, length), first + 1)
    at = np.linspace(start, end, cells + 1) - 0.5 - first
    return slice(first, stop), linear_at(at, stop - first)


def _sampled_masks(settings: Settings, rows: Arrays, size: Size) -> Arrays:
    cells = rows["masks"].shape[1:]
    height, width = map(cells_of_head, cells) if settings.end_to_end else cells
    sampled = np.zeros((len(rows["masks"]), height + 1, width + 1), np.float32)
    for n, own in enumerate(rows["boxes"]):
        # A box that leaves the photo is pasted on a larger one, so that all its points can be read.
        beyond = np.ceil(max(*-own[:2], *(own[2:] - size[::-1])))
        margin = int(np.clip(beyond, 0, _MAX_MARGIN))
        row = {name: values[n : n + 1] for name, values in rows.items()}
        row |= {name: row[name] + margin for name in row.keys() & {"boxes", "mask_boxes"}}
        box, canvas = own + margin, (size[0] + 2 * margin, size[1] + 2 * margin)
        (pasted,) = Masks(settings, row, canvas).pasted("float32")
        lines, down = _sampling(box[1], box[3], canvas[0], height)
        columns, across = _sampling(box[0], box[2], canvas[1], width)
        sampled[n] = down @ pasted[lines, columns] @ across.T
    return {"masks": sampled}


def _pasted_span(start: np.float32, end: np.float32, cells: int) -> tuple[int, int]:
    """torchvision grows the box with the mask's border, and cuts it to whole pixels."""
    centre, half = (end + start) / 2, (end - start) / 2 * np.float32((cells + 2) / cells)
    first, last = int(np.float32(centre - half)), int(np.float32(centre + half))
    return first, max(first, last) + 1


def _whole_pixel_masks(settings: Settings, rows: Arrays) -> Arrays:
    """torchvision's as an end-to-end graph has them, and how far its boxes are from its rule.

    `_FILLED` counts the rows and columns that a mask fills, which are fewer in a small box.
    """
    border = 0 if settings.end_to_end else 1
    cells = np.pad(rows["masks"], ((0, 0), (border, border), (border, border)))
    strays, filled = np.zeros((len(cells), 4), np.int32), np.zeros((len(cells), 2), np.int32)
    for n, box in enumerate(rows["boxes"]):
        for axis, length in enumerate(cells.shape[1:]):
            side = 1 - axis
            first, stop = _pasted_span(box[side], box[side + 2], length - 2)
            filled[n, axis] = min(stop - first, length)
            if settings.end_to_end:
                wanted = first, max(stop, first + length)
                strays[n, side::2] = rows["mask_boxes"][n, side::2] - wanted
        if not settings.end_to_end:
            down, across = (
                np.pad(linear_matrix(old, new), ((0, old - new), (0, 0)))
                for old, new in zip(cells.shape[1:], filled[n].tolist(), strict=True)
            )
            cells[n] = down @ cells[n] @ across.T
    return {"masks": cells, "mask_boxes": strays, _FILLED: filled}


def _comparable_rows(settings: Settings, rows: dict[str, Array], size: Size) -> Arrays:
    pasting: dict[str, Array] = {
        name: rows.pop(name) for name in ("masks", "mask_boxes") if name in rows
    }
    found = finish(settings, rows, size)
    if settings.box_convention == "degrees":
        found["boxes"] = rotated.from_degrees(found["boxes"])
    if not pasting:
        return found
    if not settings.end_to_end:
        _, kept = boxes_in_photo(settings, rows["boxes"].astype(np.float32), size)
        pasting["masks"] = pasting["masks"][kept].astype(np.float32)
    pasting["boxes"] = found["boxes"]
    if settings.rules.pastes_whole_pixels:
        return {**found, **_whole_pixel_masks(settings, pasting)}
    return {**found, **_sampled_masks(settings, pasting, size)}


def comparable(settings: Settings, inputs: Arrays, outputs: Arrays) -> Arrays:
    """In the photo's pixels, and padded as the outputs were. Angles are radians."""
    if fault := padding_fault(outputs):
        raise ValueError(f"it {fault}")
    _, height, width, _ = inputs[PHOTO_INPUT].shape
    batch, length = outputs["scores"].shape
    images = [
        _comparable_rows(settings, live_rows(outputs, n), (height, width)) for n in range(batch)
    ]
    return padded(images, length) | {name: outputs[name] for name in outputs.keys() & {SEMANTIC}}


def settings_of(runner: Runner, otherwise: Settings) -> Settings:
    """An engine from trtexec has none of its own."""
    settings = Settings.from_metadata(runner.metadata) or otherwise
    return dataclasses.replace(settings, end_to_end=PHOTO_INPUT in runner.dtypes)


def reconciled(expected: Arrays, found: Arrays, tolerance: float) -> tuple[Arrays, Arrays]:
    """Two results of `comparable`, or any other outputs, as they are to be compared.

    A rounding may give a small box of torchvision's a pixel more, and so another mask. Such
    partners need only have about the same mean.
    """
    if _FILLED not in expected or _FILLED not in found:
        return expected, found
    found = {**found, "masks": found["masks"].copy()}
    for image in range(min(len(expected["count"]), len(found["count"]))):
        first, second = live_rows(expected, image), live_rows(found, image)
        pairing = pair(first, second, tolerance)
        for row, partner in zip(pairing.rows, pairing.partners, strict=True):
            sizes = first[_FILLED][row], second[_FILLED][partner]
            sums = first["masks"][row].sum(), second["masks"][partner].sum()
            means = np.divide(sums, np.prod(sizes, 1))
            if (sizes[0] != sizes[1]).any() and np.ptp(means) <= 2 / np.min(sizes):
                second["masks"][partner] = first["masks"][row]
    first, second = (dict(outputs) for outputs in (expected, found))
    del first[_FILLED], second[_FILLED]
    return first, second
