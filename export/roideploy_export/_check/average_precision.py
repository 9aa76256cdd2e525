"""COCO's average precision, by pycocotools, one photo at a time.

pycocotools keeps every mask and match until the end. Here it matches each photo alone, what it
decided for each detection waits on the disk, and it then accumulates one class at a time.
"""

import contextlib
import copy
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params

from roideploy._core.arrays import Array
from roideploy_export._check.overlap import areas, intersections
from roideploy_export._io.coco import Record
from roideploy_export._io.spool import Spool

BOXES, MASKS, KEYPOINTS = "bbox", "segm", "keypoints"
COCO_KEYPOINTS = 17

_NO_LIMIT = 2**31 - 1
_BOX_FIGURES = "AP AP50 AP75 APs APm APl AR1 AR10 AR100 ARs ARm ARl"
_KEYPOINT_FIGURES = "AP AP50 AP75 APm APl AR AR50 AR75 ARm ARl"


@dataclass(frozen=True)
class Precision:
    """From 0 to 1, or None where there is no object to find."""

    figures: dict[str, float | None]
    by_class: dict[Any, float | None]  # the AP of each category


def _rotated_box(corners: Array) -> list[float]:
    """With clockwise radians, whatever the framework's convention is."""
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    sides = math.hypot(*along), math.hypot(*across)
    return [*corners.mean(0).tolist(), *sides, math.atan2(along[1], along[0])]


def as_records(found: Mapping[str, Any], categories: Mapping[int, Any]) -> Iterator[Record]:
    """The detections whose label has a category. Their masks are runs."""
    for n, label in enumerate(found["labels"].tolist()):
        if label not in categories:
            continue
        record = {"category_id": categories[label], "score": float(found["scores"][n])}
        if "corners" in found:
            record["bbox"] = _rotated_box(found["corners"][n].astype(np.float64))
        else:
            x1, y1, x2, y2 = found["boxes"][n].tolist()
            record["bbox"] = [x1, y1, x2 - x1, y2 - y1]
        if "masks" in found:
            record["segmentation"] = found["masks"][n]
        if "keypoints" in found:
            record["keypoints"] = found["keypoints"][n].ravel().tolist()
        yield record


def area_of(record: Record, kind: str) -> float:
    """Of a detection, as in a results file of that kind alone."""
    if kind == MASKS:
        return float(coco_masks.area(record["segmentation"]))
    if kind == KEYPOINTS:
        return float(np.ptp(record["keypoints"][0::3]) * np.ptp(record["keypoints"][1::3]))
    return float(record["bbox"][2] * record["bbox"][3])


class _Evaluation(COCOeval):
    """It also knows the overlaps of rotated boxes."""

    def computeIoU(self, image: int, category: int) -> Any:
        truths, found = self._gts[image, category], self._dts[image, category]
        if not (truths and found and len(found[0]["bbox"]) == 5):
            return super().computeIoU(image, category)
        best = sorted(found, key=lambda record: -record["score"])[: self.params.maxDets[-1]]
        boxes, columns = np.array([record["bbox"] for record in best]), []
        for truth in truths:
            box = np.array(truth["bbox"])
            shared = intersections(boxes, box)
            union = areas(boxes) + (0 if truth["iscrowd"] else areas(box) - shared)
            columns.append(shared / np.maximum(union, np.finfo(float).tiny))
        return np.stack(columns, 1)


class Scorer:
    """Scores one kind of result. It must be closed.

    If it is `limited`, only a photo's best detections of each class count, as COCO has it.
    """

    def __init__(
        self,
        kind: str,
        categories: Sequence[Any],
        sigmas: Sequence[float] | None = None,
        limited: bool = True,
    ) -> None:
        self._kind, self._params = kind, Params(kind)
        if not limited:
            self._params.maxDets[-1] = _NO_LIMIT
        if sigmas:
            self._params.kpt_oks_sigmas = np.array(sigmas)
        self._places: dict[Any, int] = {}
        self.include(categories)
        grid = (len(self._params.areaRng), len(self._params.iouThrs))
        self._row = np.dtype(
            [("score", "f8"), ("rank", "i4"), ("matched", "?", grid), ("ignored", "?", grid)]
        )
        self._matches = Spool()
        self._object_counts: dict[int, Array] = defaultdict(lambda: np.zeros(grid[0], int))

    def close(self) -> None:
        self._matches.close()

    @property
    def has_objects(self) -> bool:
        return any(counts.any() for counts in self._object_counts.values())

    def include(self, categories: Iterable[Any]) -> None:
        """Objects and detections of any others are left out."""
        for category in categories:
            self._places.setdefault(category, len(self._places))

    def _evaluation(self, truth: Any = None, found: Any = None, **changes: Any) -> Any:
        evaluation = _Evaluation(truth, found, self._kind)
        params: Any = copy.copy(self._params)
        for name, value in {"imgIds": [0], **changes}.items():
            setattr(params, name, value)
        evaluation.params = evaluation._paramsEval = params
        return evaluation

    def _data_set(self, records: Sequence[Record]) -> Any:
        """Its ids count from 1, since pycocotools takes a match with id 0 for none."""
        data = COCO()
        data.dataset["images"] = [{"id": 0, "height": None, "width": None}]  # masks have their own
        data.dataset["annotations"] = [
            record | {"id": n, "image_id": 0, "category_id": self._places[record["category_id"]]}
            for n, record in enumerate(records, 1)
            if record["category_id"] in self._places
        ]
        data.dataset["categories"] = []
        data.createIndex()
        return data

    def add(self, objects: Sequence[Record], detections: Sequence[Record]) -> None:
        if self._kind == KEYPOINTS:
            unseen = [0] * 3 * len(self._params.kpt_oks_sigmas)
            objects = [record | {"keypoints": record["keypoints"] or unseen} for record in objects]
        detections = [record | {"area": area_of(record, self._kind)} for record in detections]
        with contextlib.redirect_stdout(io.StringIO()):
            both = [self._data_set(records) for records in (objects, detections)]
            present = sorted({each["category_id"] for data in both for each in data.anns.values()})
            if not present:
                return
            evaluation = self._evaluation(*both, catIds=present)
            evaluation.evaluate()
        ranges = len(self._params.areaRng)
        for n, place in enumerate(present):
            by_area = evaluation.evalImgs[n * ranges : (n + 1) * ranges]
            self._object_counts[place] += [np.sum(each["gtIgnore"] == 0) for each in by_area]
            rows = np.zeros(len(by_area[0]["dtScores"]), self._row)
            rows["score"], rows["rank"] = by_area[0]["dtScores"], np.arange(len(rows))
            for field, key in (("matched", "dtMatches"), ("ignored", "dtIgnore")):
                rows[field] = np.stack([each[key].T for each in by_area], 1)
            self._matches.append(place, rows.tobytes())

    def _accumulate(self, place: int) -> list[Any]:
        """For each limit on a photo's detections, with all the photos taken as one."""
        all_rows = np.frombuffer(b"".join(self._matches.read(place)), self._row)
        curves = []
        for limit in self._params.maxDets:
            rows = all_rows[all_rows["rank"] < limit]
            evaluation = self._evaluation(catIds=[0], maxDets=[_NO_LIMIT])
            evaluation.evalImgs = [
                {
                    "dtScores": rows["score"],
                    "dtMatches": rows["matched"][:, n].T,
                    "dtIgnore": rows["ignored"][:, n].T,
                    "gtIgnore": np.zeros(count, bool),
                }
                for n, count in enumerate(self._object_counts[place])
            ]
            evaluation.accumulate()
            curves.append(evaluation.eval)
        return [np.concatenate([c[name] for c in curves], -1) for name in ("precision", "recall")]

    def precision(self) -> Precision:
        with contextlib.redirect_stdout(io.StringIO()):
            precisions, recalls = zip(*map(self._accumulate, self._places.values()), strict=True)
            summary = self._evaluation()
            summary.params.maxDets = Params(self._kind).maxDets  # by which it finds its columns
            summary.eval = {
                "precision": np.concatenate(precisions, 2),
                "recall": np.concatenate(recalls, 1),
            }
            summary.summarize()

        def known(value: float) -> float | None:
            return float(value) if value >= 0 else None

        names = (_KEYPOINT_FIGURES if self._kind == KEYPOINTS else _BOX_FIGURES).split()
        of_all_sizes = [known(curves[..., 0, -1].mean()) for curves in precisions]
        return Precision(
            dict(zip(names, map(known, summary.stats), strict=True)),
            dict(zip(self._places, of_all_sizes, strict=True)),
        )
