"""Panoptic quality, as COCO defines it."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hotcoco.panoptic import PanopticEval

from roideploy import Detections
from roideploy_export._data_sets.data_set import DataSet, Key, Record
from roideploy_export._data_sets.formats.panoptic import read_ids, write_segments

_KINDS = {"": (True, False), "_things": (True,), "_stuff": (False,)}  # by `is_thing`


@dataclass(frozen=True)
class Quality:
    figures: dict[str, float | None]
    by_class: dict[str, float]  # by name


class QualityScorer:
    """It keeps each photo's segments in `folder`. `keys` are the categories by label."""

    def __init__(self, data: DataSet, keys: Mapping[int, Key], folder: Path) -> None:
        self._data, self._folder = data, folder
        self._numbers = {key: n for n, key in enumerate(data.categories, 1)}  # ids may be text
        self._of_labels = {label: self._numbers[key] for label, key in keys.items()}
        self._truth: list[Record] = []
        self._found: list[Record] = []

    def add(self, image: Key, found: Detections) -> None:
        number, own = len(self._truth), self._data.segments(image)
        if own is None:
            raise ValueError(f"{self._data.name} has no segments for the image {image!r}")
        ids, counts = np.unique(read_ids(self._data, own["file_name"]), return_counts=True)
        areas = dict(zip(ids.tolist(), counts.tolist(), strict=True))
        segments = [
            each
            | {"category_id": self._numbers[each["category_id"]], "area": areas.get(each["id"], 0)}
            for each in own["segments_info"]
        ]
        self._truth.append(own | {"image_id": number, "segments_info": segments})
        record = write_segments(found, self._folder / f"{number}.png", self._of_labels)
        self._found.append(record | {"image_id": number})

    def quality(self) -> Quality:
        """Each figure is a mean over the classes that have a segment on either side."""
        categories = {self._numbers[key]: each for key, each in self._data.categories.items()}
        shared = {
            "images": [{"id": number} for number in range(len(self._truth))],
            "categories": [
                {"id": n, "name": each.name, "isthing": int(each.is_thing)}
                for n, each in categories.items()
            ],
        }
        truth, found = ({**shared, "annotations": side} for side in (self._truth, self._found))
        scoring = PanopticEval(
            truth, found, gt_folder=self._data.segment_folder, pred_folder=self._folder
        )
        scoring.evaluate()
        scored = [
            (categories[n], each)
            for n, each in scoring.results()["per_class"].items()
            if n in self._of_labels.values() and each["tp"] + each["fp"] + each["fn"]
        ]
        figures: dict[str, float | None] = {}
        for suffix, kinds in _KINDS.items():
            for name in ("pq", "sq", "rq"):
                values = [each[name] for category, each in scored if category.is_thing in kinds]
                figures[name.upper() + suffix] = statistics.fmean(values) if values else None
        return Quality(figures, {category.name: each["pq"] for category, each in scored})
