"""Which boxes were right, by Pascal VOC's rule, and what follows from that for a threshold.

A detection is right if the object of its class that it overlaps most has an IoU of 0.5 or more, and
no better detection took that object.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.overlap import areas, intersections
from roideploy_export._data_sets.average_precision import IGNORED_AREA, box_of
from roideploy_export._data_sets.data_set import Image, Key, Record

_LEAST_IOU = 0.5
_STEPS = 1000  # of a threshold
_ELEVEN_RECALLS = np.arange(0, 1.001, 0.1)
_DETECTION = np.dtype([("place", "i4"), ("score", "f4"), ("is_right", "?")])
# The score of its right detection, and the best wrong one of another class on it. NaN if none.
_OBJECT = np.dtype([("place", "i4"), ("score", "f4"), ("other", "i4"), ("other_score", "f4")])

Confusions = Counter[tuple[Key | None, Key | None]]  # by the object's class and the detection's


@dataclass(frozen=True)
class Curve:
    """What each threshold gives, from the highest down."""

    objects: int
    thresholds: Array
    precisions: Array
    recalls: Array

    def best(self) -> dict[str, float]:
        """Where F1, the harmonic mean of the two, is greatest."""
        sums = np.maximum(self.precisions + self.recalls, np.finfo(float).tiny)
        harmonic = 2 * self.precisions * self.recalls / sums
        columns = {"threshold": self.thresholds, "precision": self.precisions}
        columns |= {"recall": self.recalls, "F1": harmonic}
        return {name: float(values[harmonic.argmax()]) for name, values in columns.items()}


def _curve(detections: Array, objects: int) -> Curve:
    steps = np.floor(detections["score"].astype(float).clip(0, 1) * _STEPS).astype(int)
    found, right = (
        np.bincount(_STEPS - steps, weights, _STEPS + 1)
        for weights in (None, detections["is_right"])
    )
    if not (used := np.flatnonzero(found)).size:
        return Curve(objects, np.ones(1), np.zeros(1), np.zeros(1))
    found, right = found.cumsum()[used], right.cumsum()[used]
    return Curve(objects, (_STEPS - used) / _STEPS, right / found, right / objects)


def _overlaps(detections: Sequence[Record], objects: Sequence[Record], extra: int) -> Array:
    """[detections,objects]. With a crowd, it is the share of the detection that lies in it."""
    if not (detections and objects):
        return np.zeros((len(detections), len(objects)))
    found, truths = (np.array([box_of(each) for each in side]) for side in (detections, objects))
    crowds = np.array([bool(each["iscrowd"]) for each in objects])
    if found.shape[1] == 4:
        added = np.array([0, 0, extra, extra])
        return hotcoco.primitives.bbox_iou(found + added, truths + added, crowds)
    shared = np.stack([intersections(found, box) for box in truths], 1)
    unions = areas(found)[:, None] + np.where(crowds, 0, areas(truths) - shared)
    return np.asarray(shared / np.maximum(unions, np.finfo(float).tiny))


def _best_columns(fits: Array) -> tuple[Array, Array]:
    """The rows that fit any column, and the best for each."""
    rows = np.flatnonzero(fits.any(1))
    return rows, fits[rows].argmax(1) if len(rows) else rows


def _first_of_each(rows: Array, columns: Array) -> tuple[Array, Array]:
    distinct, first = np.unique(columns, return_index=True)
    return rows[first], distinct


class Outcomes:
    """`extra` pixels are added to each box's width and height, as mmdetection does for VOC."""

    def __init__(self, categories: Iterable[Key], extra: int = 0) -> None:
        self._keys, self._extra = list(categories), extra
        self._places = {key: place for place, key in enumerate(self._keys)}
        self._detection_bytes, self._object_bytes = bytearray(), bytearray()

    def add(
        self, objects: Sequence[Record], detections: Sequence[Record], lvis: Image | None = None
    ) -> None:
        detections = sorted(detections, key=lambda each: -each["score"])
        found = np.array(
            [(self._places[e["category_id"]], e["score"], False) for e in detections], _DETECTION
        )
        things = np.array(
            [(self._places[e["category_id"]], np.nan, 0, np.nan) for e in objects], _OBJECT
        )
        is_single = np.array([not each["iscrowd"] for each in objects], bool)
        counts = is_single & np.array([each["area"] != IGNORED_AREA for each in objects], bool)
        ious = _overlaps(detections, objects, self._extra)
        is_near, is_own = ious >= _LEAST_IOU, found["place"][:, None] == things["place"]
        # A crowd excuses a detection only if no single object is near.
        rows, columns = _best_columns(np.where(is_near & is_own, ious + is_single, 0))
        is_judged = np.ones(len(found), bool)
        is_judged[rows[~counts[columns]]] = False
        rows, columns = _first_of_each(rows[counts[columns]], columns[counts[columns]])
        found["is_right"][rows], things["score"][columns] = True, found["score"][rows]
        if lvis:
            present = {each["category_id"] for each in objects}
            searched = (present | lvis.absent) - lvis.partly_annotated
            is_searched = np.array([each["category_id"] in searched for each in detections], bool)
            is_judged &= found["is_right"] | is_searched
        is_wrong = (is_judged & ~found["is_right"])[:, None]
        is_confused = is_near & ~is_own & is_wrong & counts
        rows, columns = _first_of_each(*_best_columns(ious * is_confused))
        things["other"][columns] = found["place"][rows]
        things["other_score"][columns] = found["score"][rows]
        self._detection_bytes += found[is_judged].tobytes()
        self._object_bytes += things[counts].tobytes()

    def _by_class(self) -> Iterable[tuple[Key, Array, int]]:
        """The detections and the count of objects, of each class that has objects."""
        detections = np.frombuffer(self._detection_bytes, _DETECTION)
        places = np.frombuffer(self._object_bytes, _OBJECT)["place"]
        for place, count in zip(*np.unique(places, return_counts=True), strict=True):
            yield self._keys[place], detections[detections["place"] == place], int(count)

    def curves(self) -> dict[Key, Curve]:
        return {key: _curve(rows, count) for key, rows, count in self._by_class()}

    def whole_curve(self) -> Curve:
        """With one threshold for all classes."""
        objects = len(self._object_bytes) // _OBJECT.itemsize
        return _curve(np.frombuffer(self._detection_bytes, _DETECTION), objects)

    def eleven_point_precision(self) -> float:
        """The AP of Pascal VOC 2007, which DOTA's tools took over."""
        average = hotcoco.metrics.average_precision
        precisions = [
            average(rows["score"].copy(), rows["is_right"].copy(), count, None, _ELEVEN_RECALLS)
            for _, rows, count in self._by_class()
        ]
        return float(np.mean(precisions))

    def confusions(self, thresholds: dict[Key, float], usual: float) -> Confusions:
        """None stands for no object, or for no detection. Other classes get the `usual` one."""
        least = np.array([thresholds.get(key, usual) for key in self._keys])
        detections = np.frombuffer(self._detection_bytes, _DETECTION)
        wrong = detections[
            ~detections["is_right"] & (detections["score"] >= least[detections["place"]])
        ]
        counts: Confusions = Counter((None, self._keys[place]) for place in wrong["place"])
        for place, score, other, other_score in np.frombuffer(self._object_bytes, _OBJECT):
            if score >= least[place]:
                counts[self._keys[place], self._keys[place]] += 1
            elif other_score >= least[other]:
                counts[self._keys[place], self._keys[other]] += 1
                counts[None, self._keys[other]] -= 1
            else:
                counts[self._keys[place], None] += 1
        return +counts

    def mistaken_classes(self) -> dict[Key, Key]:
        """For each class whose objects nearly all get another, and which alone gets that one.

        A weak model errs in all directions. This shows labels in the wrong order, if it is common.
        """
        things = np.frombuffer(self._object_bytes, _OBJECT)
        own, other = (np.nan_to_num(things[name], nan=-1) for name in ("score", "other_score"))
        is_seen = np.maximum(own, other) >= 0
        truths = things["place"][is_seen].tolist()
        guesses = np.where(own >= other, things["place"], things["other"])[is_seen].tolist()
        rows, columns = Counter(truths), Counter(guesses)
        mistaken = {
            (truth, guess): count
            for (truth, guess), count in Counter(zip(truths, guesses, strict=True)).items()
            if truth != guess and count >= 0.8 * max(rows[truth], columns[guess])
        }
        if sum(mistaken.values()) < max(4, 0.2 * len(truths)):
            return {}
        return {self._keys[truth]: self._keys[guess] for truth, guess in mistaken}
