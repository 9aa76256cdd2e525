"""What the tiles found, and which of that overlaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import overlap, rle, rotated
from roideploy._detector.results import as_graph_has_them, enclosing_boxes
from roideploy._detector.settings import Settings

_AT_ONCE = 8192  # boxes whose neighbours are sought


@dataclass(frozen=True)
class Sightings:
    """Detections in the photo's pixels, and how each was seen."""

    rows: dict[str, Array]  # as `Detections` has them, with the masks as an array of objects
    frames: Array  # [N,4]: the box of its window
    is_part: Array  # whether it reaches a seam, or nearly fills its window

    def __len__(self) -> int:
        return len(self.is_part)

    def __getitem__(self, chosen: Array) -> "Sightings":
        rows = {name: values[chosen] for name, values in self.rows.items()}
        return Sightings(rows, self.frames[chosen], self.is_part[chosen])

    @property
    def frame_widths(self) -> Array:
        return np.asarray(self.frames[:, 2] - self.frames[:, 0])

    def without_details(self) -> "Sightings":
        """With no more than their overlaps need, since embeddings take long to copy."""
        names = self.rows.keys() & {"boxes", "corners", "scores", "labels"}
        return Sightings({name: self.rows[name] for name in names}, self.frames, self.is_part)

    @staticmethod
    def of_all(each: Sequence["Sightings"]) -> "Sightings":
        return Sightings(
            {name: np.concatenate([one.rows[name] for one in each]) for name in each[0].rows},
            np.concatenate([one.frames for one in each]),
            np.concatenate([one.is_part for one in each]),
        )


def _touching(boxes: Array) -> Iterator[tuple[Array, Array]]:
    """Each pair of upright boxes that overlap, once.

    The photo is cut into bands of rows, which are laid end to end and swept from left to right.
    """
    if not len(boxes):
        return
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T, np.float64)
    height, width = max(2 * float(np.mean(y2 - y1)), 1), x2.max() - x1.min() + 1
    first, last = ((y / height).astype(np.int64) for y in (y1 - y1.min(), y2 - y1.min()))
    rows, bands = np.arange(len(boxes)).repeat(last - first + 1), rle.ranges(first, last + 1)
    order = np.argsort(x1[rows] + width * bands)
    rows, bands = rows[order], bands[order]
    following = np.arange(1, len(rows) + 1)
    stops = np.searchsorted(x1[rows] + width * bands, x2[rows] + width * bands)
    stops = np.maximum(stops, following)
    for start in range(0, len(rows), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        others = rle.ranges(following[some], stops[some])
        a, b = rows[some].repeat(stops[some] - following[some]), rows[others]
        meet = (y1[a] < y2[b]) & (y1[b] < y2[a]) & (np.maximum(first[a], first[b]) == bands[others])
        yield a[meet], b[meet]


@dataclass(frozen=True)
class Pairs:
    """Sightings from different windows that overlap. In each pair, a comes before b."""

    a: Array
    b: Array
    shared: Array  # the area
    of_a: Array  # its own area
    of_b: Array
    a_seen_by_b: Array  # the area of a that lies in b's window
    b_seen_by_a: Array

    @staticmethod
    def among(settings: Settings, found: Sightings, growth: float = 0) -> Iterator["Pairs"]:
        """Some at a time. `growth` moves the sides of every box and window outwards."""
        margins = np.full(4, growth)
        boxes = overlap.expanded(as_graph_has_them(settings, found.rows["boxes"]), margins)
        frames, areas = overlap.expanded(found.frames, margins), overlap.areas(boxes)
        if settings.is_rotated:
            frames = rotated.from_upright(frames)
        for pairs in _touching(overlap.expanded(enclosing_boxes(found.rows), margins)):
            are_apart = (frames[pairs[0]] != frames[pairs[1]]).any(1)
            a, b = np.minimum(*pairs)[are_apart], np.maximum(*pairs)[are_apart]
            shared = overlap.intersections(boxes[a], boxes[b])
            a_seen_by_b = overlap.intersections(boxes[a], frames[b])
            b_seen_by_a = overlap.intersections(boxes[b], frames[a])
            yield Pairs(a, b, shared, areas[a], areas[b], a_seen_by_b, b_seen_by_a)

    def iou(self) -> Array:
        return self._share_of(self.of_a + self.of_b)

    def iou_where_both_see(self) -> Array:
        return self._share_of(self.a_seen_by_b + self.b_seen_by_a)

    def _share_of(self, both: Array) -> Array:
        return np.asarray(self.shared / np.maximum(both - self.shared, self.shared).clip(1e-9))
