"""The caller's own boxes, for a graph that has no proposal network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import overlap
from roideploy._detector.results import as_graph_has_them, box_outputs, photo_ratio, rescaled_boxes
from roideploy._detector.settings import BOXES_INPUT, COUNT_INPUT, Settings, Size

_ROUNDED_COUNT = 32  # so that a GPU meets few shapes, for each of which it plans anew
_REACH = 4  # in the photo's longer sides, beyond which a box is not of that photo
_EXAMPLES = 12


def _expect_valid(settings: Settings, boxes: Array, size: Size) -> None:
    form = "cx, cy, w, h and an angle" if settings.is_rotated else "x1, y1, x2 and y2"
    faults = {
        "has NaN or infinity": ~np.isfinite(boxes),
        f"has a negative side, but must be {form}": overlap.sides(boxes) < 0,
        f"lies far outside the photo's {size[1]}×{size[0]} pixels": (
            np.abs(boxes[:, :4]) > _REACH * max(size)
        ),
    }
    for fault, wrong in faults.items():
        if (rows := np.flatnonzero(wrong.any(1))).size:
            raise ValueError(f"box {rows[0]}, which is {boxes[rows[0]].tolist()}, {fault}")


def checked(settings: Settings, given: Any, size: Size) -> Array:
    """A float32 copy [N,columns], from an array, a tensor or a list."""
    columns = settings.box_columns
    try:
        boxes = np.array(given.tolist() if hasattr(given, "tolist") else given, np.float32)
    except (TypeError, ValueError):
        raise ValueError(f"boxes must be numbers of the shape [N,{columns}]") from None
    if boxes.shape == (0,):
        return boxes.reshape(0, columns)
    if boxes.ndim != 2 or boxes.shape[1] != columns:
        raise ValueError(f"boxes has the shape {list(boxes.shape)}, but must be [N,{columns}]")
    with np.errstate(invalid="ignore"):
        _expect_valid(settings, boxes, size)
    return boxes


def example_boxes(settings: Settings, size: Size) -> Array:
    """Seeded ones inside the photo, from a twentieth of it to most of it."""
    random, extent = np.random.default_rng(0), np.array(size[::-1])
    sides = extent * np.geomspace(0.05, 0.9, _EXAMPLES)[:, None]
    sides *= random.uniform(0.6, 1, sides.shape)
    starts = random.uniform(0, 1, sides.shape) * (extent - sides)
    if not settings.is_rotated:
        return np.hstack([starts, starts + sides], dtype=np.float32)
    angles = random.uniform(-0.7, 0, (_EXAMPLES, 1))  # which every convention has
    boxes = np.hstack([starts + sides / 2, sides, angles], dtype=np.float32)
    return box_outputs(settings, boxes)["boxes"]


def _in_resized(settings: Settings, boxes: Array, size: Size) -> Array:
    ratio = 1 / photo_ratio(settings, size)
    return rescaled_boxes(settings, as_graph_has_them(settings, boxes), ratio)


def box_feeds(
    settings: Settings, boxes: Sequence[Array], sizes: Sequence[Size]
) -> dict[str, Array]:
    """From each photo's boxes and size."""
    counts = np.array([len(own) for own in boxes], np.int32)
    rounded = (int(counts.max()) // _ROUNDED_COUNT + 1) * _ROUNDED_COUNT
    length = max(min(rounded, settings.max_given_boxes or rounded), int(counts.max()))
    table = np.zeros((len(boxes), length, settings.box_columns), np.float32)
    for rows, own, size in zip(table, boxes, sizes, strict=True):
        rows[: len(own)] = own if settings.end_to_end else _in_resized(settings, own, size)
    return {BOXES_INPUT: table, COUNT_INPUT: counts}
