"""COCO's and LVIS's average precision. hotcoco matches each photo as it comes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.rules import Rules
from roideploy_export._data_sets.data_set import Image, Key, Record

BOXES, MASKS, KEYPOINTS = "bbox", "segm", "keypoints"
ROTATED = "obb"  # hotcoco's name for boxes of five numbers, with clockwise radians
KINDS = {"boxes": BOXES, "masks": MASKS, "keypoints": KEYPOINTS}  # by a detector's output
COCO_KEYPOINTS = 17
NO_LIMIT = 2**31 - 1
IGNORED_AREA = -1.0  # outside every range of sizes, so its object is neither missed nor found

_FIELDS = {BOXES: "bbox", ROTATED: "obb", MASKS: "segmentation", KEYPOINTS: "keypoints"}


@dataclass(frozen=True)
class Precision:
    """From 0 to 1, or None where there is no object to find."""

    figures: dict[str, float | None]
    by_class: dict[Key, float | None]  # the AP of each category


def _rotated_box(corners: Array) -> list[float]:
    """Whatever the framework's convention is."""
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    sides = math.hypot(*along), math.hypot(*across)
    return [*corners.mean(0).tolist(), *sides, math.atan2(along[1], along[0])]


def as_records(
    found: Mapping[str, Any], categories: Mapping[int, Key], keypoint_offset: float = 0.0
) -> Iterator[Record]:
    """The detections whose label has a category. Their masks are runs."""
    for n, label in enumerate(found["labels"].tolist()):
        if label not in categories:
            continue
        record: Record = {"category_id": categories[label], "score": float(found["scores"][n])}
        if "corners" in found:
            record[ROTATED] = _rotated_box(found["corners"][n].astype(np.float64))
        else:
            x1, y1, x2, y2 = found["boxes"][n].tolist()
            record["bbox"] = [x1, y1, x2 - x1, y2 - y1]
        if "masks" in found:
            record["segmentation"] = found["masks"][n]
        if "keypoints" in found:
            points = found["keypoints"][n] + [keypoint_offset, keypoint_offset, 0]
            record["keypoints"] = points.ravel().tolist()
        yield record


def box_of(record: Record) -> list[float]:
    box: list[float] = record.get(ROTATED) or record["bbox"]
    return box


def _mean(values: Array) -> float | None:
    return float(values[values >= 0].mean()) if (values >= 0).any() else None


class Scorer:
    """Scores one kind of result. Objects and detections of other categories are left out.

    `limit` is on a photo's detections of one class, in place of the usual one. `frequencies` has
    LVIS's for each category, and asks for its rules.
    """

    def __init__(
        self,
        kind: str,
        categories: Iterable[Key],
        *,
        rules: Rules | None = None,
        limit: int | None = None,
        sigmas: Sequence[float] | None = None,
        frequencies: Mapping[Key, str | None] | None = None,
    ) -> None:
        self._places = {key: place for place, key in enumerate(categories)}
        self._fields = ["score", _FIELDS[kind]]
        if kind == KEYPOINTS and rules and rules.sizes_poses_by_box:
            self._fields.append("bbox")
        params = hotcoco.Params(kind)
        limits = [300] if frequencies else params.max_dets
        if limit:
            limits = [*(min(each, limit) for each in limits[:-1]), limit]
        self._column = len(limits) - 1  # of the limit for AP itself
        if rules and rules.fine_limit and not (limit or frequencies):
            limits = [*limits, rules.fine_limit]
        params.max_dets = limits
        if sigmas:
            params.kpt_oks_sigmas = list(sigmas)
        named: list[Record] = [{"id": place, "name": str(place)} for place in self._places.values()]
        if frequencies:
            for category, key in zip(named, self._places, strict=True):
                category["frequency"] = frequencies[key]
        self._stream = hotcoco.StreamingEval(named, kind, bool(frequencies), params)
        self._photos = 0

    def _own(self, records: Iterable[Record]) -> list[Record]:
        return [
            record
            | {
                "id": n,
                "image_id": self._photos,
                "category_id": self._places[record["category_id"]],
            }
            for n, record in enumerate(records, 1)
            if record["category_id"] in self._places
        ]

    def add(
        self, objects: Sequence[Record], detections: Sequence[Record], image: Image | None = None
    ) -> None:
        self._photos += 1
        facts: Record = {"id": self._photos}
        if image and image.size:
            facts["height"], facts["width"] = image.size
        if image:
            for name, keys in (("neg", image.absent), ("not_exhaustive", image.partly_annotated)):
                facts[f"{name}_category_ids"] = [self._places[k] for k in keys if k in self._places]
        # A detection's size follows from the fields that it has.
        results = [
            {name: each[name] for name in ("category_id", *self._fields)} for each in detections
        ]
        self._stream.update([facts], self._own(objects), self._own(results))

    def precision(self) -> Precision:
        """It ends the scoring."""
        evaluation = self._stream.finalize()
        evaluation.accumulate()
        evaluation.summary_lines()  # which makes the figures, and prints nothing
        assert evaluation.eval is not None
        curves, results = evaluation.eval["precision"][..., 0, :], evaluation.get_results()
        figures = {name: _mean(np.array(results[name])) for name in evaluation.metric_keys()}
        figures["AP"] = _mean(curves[..., self._column])
        by_class = {key: _mean(curves[:, :, place, -1]) for key, place in self._places.items()}
        return Precision(figures, by_class)
