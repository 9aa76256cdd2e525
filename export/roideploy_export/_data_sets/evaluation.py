"""Scores detectors on a data set, as their own frameworks would."""

import contextlib
import dataclasses
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from hotcoco import mask as coco_masks

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings, Size
from roideploy._photos import as_pixels
from roideploy._photos.large import as_large
from roideploy_export._check.pairing import Detections
from roideploy_export._data_sets.annotation import Annotation, annotations_of
from roideploy_export._data_sets.average_precision import (
    BOXES,
    COCO_KEYPOINTS,
    IGNORED_AREA,
    KEYPOINTS,
    KINDS,
    MASKS,
    NO_LIMIT,
    ROTATED,
    Scorer,
    as_records,
    box_of,
)
from roideploy_export._data_sets.classes import match_classes
from roideploy_export._data_sets.data_set import DataSet, Image, Key, Record
from roideploy_export._data_sets.given_boxes import as_given
from roideploy_export._data_sets.outcomes import Outcomes
from roideploy_export._data_sets.panoptic_quality import QualityScorer
from roideploy_export._data_sets.photos import expect_stated_size
from roideploy_export._data_sets.score import Score
from roideploy_export._data_sets.survey import Survey
from roideploy_export._io import files
from roideploy_export._io.table import tracked

SUSPICIOUS_AP = 0.05
_COCO_LIMITS = {BOXES: 100, MASKS: 100, KEYPOINTS: 20}  # on a photo's detections of one class
_MAX_MASK_PIXELS = 2**32 - 1
_LVIS_LIMIT = 300  # on all of a photo's detections


@dataclass(frozen=True)
class Candidate:
    """A detector, however it runs. Its masks are runs, and its rotated boxes have corners."""

    name: str
    settings: Settings
    detect: Callable[..., Detections]  # from a photo, and its boxes if the model takes those


@dataclass
class Options:
    """As `evaluate` explains them."""

    skip_missing: bool = False
    class_names: Sequence[str] | None = None
    shared_classes: bool = False
    sigmas: Sequence[float] | None = None
    max_detections: int | None = None
    angles: str | None = None

    def __post_init__(self) -> None:
        if self.angles not in (None, "degrees", "radians"):
            raise ValueError(f"angles is {self.angles!r}, but must be degrees or radians")
        if isinstance(self.class_names, str):
            raise TypeError("class_names must be a list of names, and not one string")
        if self.class_names is not None:
            self.class_names = [str(name) for name in self.class_names]
        if self.sigmas is not None:
            self.sigmas = [float(sigma) for sigma in self.sigmas]
        if not all(sigma > 0 for sigma in self.sigmas or ()):
            raise ValueError("each of --sigmas must be above 0")


class Evaluation:
    """Of one model, on some photos of a data set. It checks what it can before the model runs."""

    def __init__(
        self,
        data: DataSet,
        photos: dict[Key, Path],
        model: str,
        settings: Settings,
        options: Options,
    ) -> None:
        if not data.counts:
            raise ValueError(f"{data.name} has no annotated objects")
        self._data, self.photos, self._model = data, dict(photos), model
        self._settings, self._options = settings, options
        self._classes = match_classes(
            data, settings, model, options.class_names, options.shared_classes
        )
        next(self._readable(model), None)  # sizes that are wrong would make the boxes seem so
        self._survey = survey = Survey(data.name)
        for key in list(self.photos):
            size = data.nominal_size(key)
            if size is None and (pixels := self._read(key)) is not None:
                size = pixels.shape[0], pixels.shape[1]
            survey.add(self._annotations(key, size) if size else [])
        self._in_degrees = survey.expect_boxes_for(settings, data.is_one_file, options.angles)
        self._limits: dict[str, int | None] | None = None  # by the kinds that are scored

    def _read(self, key: Key) -> Any:
        """Its pixels, which for tiles are read only as they are needed, or None."""
        try:
            if self._settings.tile:
                return as_large(self.photos[key], self._settings.loading)
            return as_pixels(self.photos[key], self._settings.loading)
        except ValueError as error:
            if not self._options.skip_missing or len(self.photos) == 1:
                raise
            warnings.warn(f"{error}. It is left out", stacklevel=1)
            del self.photos[key]
            return None

    def _annotations(self, key: Key, size: Size) -> list[Annotation]:
        things = annotations_of(self._data, key, size)
        return [thing for thing in things if thing.category in self._classes.names]

    def _record(self, thing: Annotation, kinds: Sequence[str]) -> Record:
        record: Record = {"category_id": thing.category, "iscrowd": int(thing.is_crowd)}
        if self._settings.is_rotated:
            record[ROTATED] = thing.rotated_box(self._in_degrees)
        else:
            first, last = self._settings.rules.voc_offsets if self._data.format == "VOC" else (0, 0)
            offsets = np.array([-first, -first, first - last, first - last])
            record["bbox"] = (thing.bbox + offsets).tolist()
        area = thing.area
        can_fill = thing.has_mask and math.prod(thing.photo_size) <= _MAX_MASK_PIXELS
        if MASKS in kinds or (area is None and can_fill and not self._settings.is_rotated):
            record["segmentation"] = thing.mask()
            area = float(coco_masks.area(record["segmentation"])) if area is None else area
        if area is None:
            area = box_of(record)[2] * box_of(record)[3]
        record["area"] = IGNORED_AREA if thing.is_difficult else area
        if KEYPOINTS in kinds:
            (count,) = self._survey.keypoint_counts
            record["keypoints"] = thing.keypoints.ravel().tolist() or [0] * 3 * count
            record["num_keypoints"] = int((thing.keypoints[:, 2] > 0).sum())
        return record

    def truth(self, key: Key, size: Size, kinds: Sequence[str]) -> tuple[Image, list[Record]]:
        objects = [self._record(each, kinds) for each in self._annotations(key, size)]
        return dataclasses.replace(self._data.images[key], size=size), objects

    def _why_not_scored(self, kind: str, found: Detections) -> str | None:
        survey, sigmas = self._survey, self._options.sigmas
        if kind == MASKS and (without := survey.objects - survey.with_masks):
            return f"{without if survey.with_masks else 'all'} of its objects lack them"
        if kind == MASKS and survey.most_pixels > _MAX_MASK_PIXELS:
            return f"COCO's runs cannot count a photo of more than {_MAX_MASK_PIXELS:,} pixels"
        if kind != KEYPOINTS:
            return None
        if self._data.format == "YOLO" and survey.with_masks:
            raise ValueError(f"{self._data.name} has poses only if its data.yaml has a kpt_shape")
        if not survey.keypoint_counts:
            return "it has none"
        if survey.keypoint_counts != {count := found["keypoints"].shape[1]}:
            counts = " or ".join(map(str, sorted(survey.keypoint_counts)))
            raise ValueError(
                f"the model gives {count} keypoints, but {self._data.name} has {counts}"
            )
        if sigmas and len(sigmas) != count:
            raise ValueError(f"got {len(sigmas)} sigmas, but the model gives {count} keypoints")
        if not sigmas and count != COCO_KEYPOINTS:
            return "they are not COCO's 17, so `roideploy eval` needs their --sigmas"
        return None

    def _limit(self, kind: str) -> int | None:
        """None for the usual one."""
        most, usual = self._survey.most_of_a_class, _COCO_LIMITS[kind]
        if given := self._options.max_detections:
            return min(given, usual) if given <= _COCO_LIMITS[BOXES] else given
        if self._data.format == "LVIS" or most <= usual:
            return None
        warnings.warn(
            f"a photo of {self._data.name} has {most} objects of one class, so all detections "
            f"count. COCO's rules and the frameworks count only {usual} of a class in a photo: "
            f"for their figure, add --max-detections {_COCO_LIMITS[BOXES]}",
            stacklevel=1,
        )
        return NO_LIMIT

    def scorers(self, found: Detections) -> dict[str, Scorer]:
        """For the outputs that have a truth, which a first result shows."""
        data = self._data
        if self._limits is None:
            self._limits = {}
            for output, kind in KINDS.items():
                if output not in found:
                    continue
                if reason := self._why_not_scored(kind, found):
                    warnings.warn(f"{output} are not scored on {data.name}: {reason}", stacklevel=1)
                else:
                    self._limits[kind] = self._limit(kind)
        frequencies = {key: category.frequency for key, category in data.categories.items()}
        return {
            kind: Scorer(
                ROTATED if kind == BOXES and self._settings.is_rotated else kind,
                self._classes.names,
                rules=self._settings.rules,
                limit=limit,
                sigmas=self._options.sigmas,
                frequencies=frequencies if data.format == "LVIS" else None,
            )
            for kind, limit in self._limits.items()
        }

    def detections(self, found: Detections) -> list[Record]:
        self._classes.expect_known(found["labels"])
        if not all(np.isfinite(found[name]).all() for name in ("boxes", "scores")):
            raise ValueError(f"{self._model} gives a box or a score that is NaN or infinite")
        offset = self._settings.rules.keypoint_offset
        records = list(as_records(found, self._classes.keys, offset))
        if self._data.format == "LVIS":
            records.sort(key=lambda record: -record["score"])
            del records[self._options.max_detections or _LVIS_LIMIT :]
        return records

    def _readable(self, task: str) -> Iterator[tuple[Key, Array, Size]]:
        for key in tracked(list(self.photos), task):
            if (pixels := self._read(key)) is not None:
                size = pixels.shape[0], pixels.shape[1]
                image = self._data.images[key]
                expect_stated_size(
                    self._data.name, image, self.photos[key], size, self._settings.exif
                )
                yield key, pixels, size

    def pixels(self, task: str) -> Iterator[Array]:
        """Of the photos that are scored."""
        return (pixels for _, pixels, _ in self._readable(task))

    def _boxes_to_give(self, key: Key, size: Size) -> dict[str, Array]:
        if not self._settings.takes_boxes:
            return {}
        things = [thing for thing in self._annotations(key, size) if not thing.is_crowd]
        return {"boxes": as_given(things, self._settings, self._in_degrees)}

    def score(self, detect: Callable[..., Detections], task: str | None = None) -> Score:
        with contextlib.ExitStack() as stack:
            segments = None
            if self._settings.panoptic and self._data.segment_folder:
                folder = stack.enter_context(files.temporary_folder())
                segments = QualityScorer(self._data, self._classes.keys, folder)
            return self._score(detect, task, segments)

    def _score(
        self, detect: Callable[..., Any], task: str | None, segments: QualityScorer | None
    ) -> Score:
        data, names = self._data, self._classes.names
        extra = self._settings.rules.voc_offsets[1] if data.format == "VOC" else 0
        scorers: dict[str, Scorer] = {}
        outcomes, seconds = Outcomes(names, extra), []
        for key, pixels, size in self._readable(task or self._model):
            given = self._boxes_to_give(key, size)
            start = time.perf_counter()
            found = detect(pixels, **given)
            seconds.append(time.perf_counter() - start)
            detections = self.detections(found)
            scorers = scorers or self.scorers(found)
            image, objects = self.truth(key, size, list(scorers))
            for scorer in scorers.values():
                scorer.add(objects, detections, image)
            outcomes.add(objects, detections, image if data.format == "LVIS" else None)
            if segments:
                segments.add(key, found)
        precisions = {kind: scorer.precision() for kind, scorer in scorers.items()}
        if not precisions or precisions[BOXES].figures["AP"] is None:
            raise ValueError(
                f"{data.name} has nothing to find in these photos: "
                "no object of the model's classes that is not a crowd"
            )
        if not data.lists_its_classes or self._settings.is_rotated:
            precisions[BOXES].figures["VOC07"] = outcomes.eleven_point_precision()
        milliseconds = 1000 * statistics.median(seconds[1:] or seconds)  # the first warms up
        quality = segments.quality() if segments else None
        return Score(self._model, len(seconds), milliseconds, precisions, outcomes, names, quality)

    def expect_sense(self, score: Score) -> None:
        """Of a model that is meant to be right."""
        data, names = self._data, self._classes.names
        if mistaken := score.outcomes.mistaken_classes():
            truth, guess = next(iter(mistaken.items()))
            message = (
                f"{self._model} takes nearly each {names[truth]!r} of {data.name} for "
                f"{names[guess]!r}, so its classes seem to be in another order"
            )
            if not self._options.class_names:
                raise ValueError(f"{message}: name them in its labels' order with --classes FILE")
            warnings.warn(f"{message} than --classes has them", stacklevel=1)
        elif (score.precisions[BOXES].figures["AP"] or 0) < SUSPICIOUS_AP:
            warnings.warn(f"{self._model} finds almost nothing of {data.name}", stacklevel=1)
