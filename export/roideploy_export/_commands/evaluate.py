"""Scores detectors against an annotation file, and times them."""

import contextlib
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roideploy import Detector
from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings, Size
from roideploy._photos import as_pixels
from roideploy_export._check.average_precision import (
    BOXES,
    COCO_KEYPOINTS,
    KEYPOINTS,
    MASKS,
    Precision,
    Scorer,
    as_records,
)
from roideploy_export._check.pairing import Detections
from roideploy_export._io.class_names import is_background
from roideploy_export._io.coco_truth import Classes, GroundTruth
from roideploy_export._io.photos import spread
from roideploy_export._io.table import tracked

_SUSPICIOUS_AP = 0.05


@dataclass(frozen=True)
class Candidate:
    """A detector, however it runs. Its masks are runs, and its rotated boxes have corners."""

    name: str
    settings: Settings
    detect: Callable[[Array], Detections]


def open_candidate(path: str | Path, name: str | None = None, **options: Any) -> Candidate:
    detector = Detector(path, masks="rle", **options)
    return Candidate(name or str(path), detector.settings, detector)


@dataclass(frozen=True)
class Rules:
    limit: int | None = None  # on the photos
    skip_missing: bool = False
    shared_classes: bool = False
    class_names: Sequence[str] | None = None  # in place of the models' own
    sigmas: Sequence[float] | None = None


@dataclass(frozen=True)
class Score:
    model: str
    photos: int
    ms: float  # the median, from a photo's pixels to its detections
    precisions: dict[str, Precision]  # by kind
    class_names: dict[Any, str]  # by category

    def to_json(self) -> dict[str, Any]:
        by_class = {
            kind: {self.class_names[key]: value for key, value in precision.by_class.items()}
            for kind, precision in self.precisions.items()
        }
        figures = {kind: precision.figures for kind, precision in self.precisions.items()}
        facts = {"model": self.model, "photos": self.photos, "ms": self.ms}
        return {**facts, **figures, "classes": by_class}


class Evaluation:
    """Checks all that it can before a model runs. It must be closed."""

    def __init__(self, annotations: str, folder: Path, rules: Rules) -> None:
        self._name, self._rules = annotations, rules
        self._truth = GroundTruth(annotations)
        try:
            photos = self._truth.photos(folder, rules.skip_missing)
        except BaseException:
            self.close()
            raise
        self.photos = dict(spread(list(photos.items()), rules.limit))

    def close(self) -> None:
        self._truth.close()

    def _classes(self, candidate: Candidate) -> Classes:
        settings, names = candidate.settings, candidate.settings.class_names
        if given := self._rules.class_names:
            lacks_background = settings.first_label and not is_background(given[0])
            renamed = ["__background__", *given] if lacks_background else given
            if names and len(names) != len(renamed):
                raise ValueError(
                    f"got {len(given)} class names, "
                    f"but {candidate.name} has {len(names) - settings.first_label} classes"
                )
            names = renamed
        only_shared = self._rules.shared_classes
        return self._truth.classes(names, settings.first_label, candidate.name, only_shared)

    def check(self, candidates: Iterable[Candidate]) -> None:
        """Raises now what would stop a run halfway."""
        rotations = set()
        for candidate in candidates:
            self._classes(candidate)
            rotations.add(candidate.settings.is_rotated)
        for image in self.photos:
            if size := self._truth.stated_size(image):
                for rotated in rotations:
                    self._truth.objects(image, size, rotated)

    def _why_not_scored(self, kind: str, found: Detections) -> str | None:
        truth, sigmas = self._truth, self._rules.sigmas
        if kind == MASKS and truth.without_masks:
            return f"{truth.without_masks if truth.has_masks else 'all'} of its objects lack them"
        if kind != KEYPOINTS:
            return None
        if not truth.keypoint_counts:
            return "it has none"
        if truth.keypoint_counts != {count := found["keypoints"].shape[1]}:
            counts = " or ".join(map(str, sorted(truth.keypoint_counts)))
            raise ValueError(f"the model gives {count} keypoints, but {self._name} has {counts}")
        if sigmas and len(sigmas) != count:
            raise ValueError(f"got {len(sigmas)} sigmas, but the model gives {count} keypoints")
        if not sigmas and count != COCO_KEYPOINTS:
            return "they are not COCO's 17, so `roideploy eval` needs their --sigmas"
        return None

    def _kinds(self, found: Detections) -> list[str]:
        kinds = [BOXES]
        for output, kind in (("masks", MASKS), ("keypoints", KEYPOINTS)):
            if output not in found:
                continue
            if reason := self._why_not_scored(kind, found):
                warnings.warn(f"{output} are not scored on {self._name}: {reason}", stacklevel=1)
            else:
                kinds.append(kind)
        return kinds

    def _expect_size(self, image: Any, size: Size, settings: Settings) -> None:
        if (stated := self._truth.stated_size(image)) not in (None, size):
            assert stated
            other_rule = "ignore" if settings.exif == "apply" else "apply"
            hint = f": if its EXIF tag turns it, give --exif {other_rule}"
            raise ValueError(
                f"{self.photos[image]} is {size[1]}×{size[0]}, but {self._name} says "
                f"{stated[1]}×{stated[0]}{hint if stated == size[::-1] else ''}"
            )

    def _expect_labels(self, candidate: Candidate, classes: Classes, found: Detections) -> None:
        last = classes.last_label
        if given := self._rules.class_names:
            last = len(given) - 1 + (candidate.settings.first_label and not is_background(given[0]))
        elif self._rules.shared_classes:
            return
        if last is not None and (label := int(found["labels"].max(initial=0))) > last:
            raise ValueError(
                f"{candidate.name} gives the label {label}, for which "
                f"{'--classes' if given else self._name} has no class: "
                "name all of the model's classes with --classes FILE"
            )

    def _expect_sense(self, candidate: Candidate, classes: Classes, box_ap: float | None) -> None:
        if box_ap is None:
            raise ValueError(
                f"{self._name} has nothing to find in these photos: "
                "no object of the model's classes that is not a crowd"
            )
        if box_ap < _SUSPICIOUS_AP:
            by_id = ", and that its ids fit the model's labels, since those have no names"
            warnings.warn(
                f"{candidate.name} finds almost nothing of {self._name}. Check that each bbox is "
                f"x, y, width and height in pixels{by_id * (classes.last_label is not None)}",
                stacklevel=1,
            )

    def score(self, candidate: Candidate) -> Score:
        classes, settings = self._classes(candidate), candidate.settings
        scorers: dict[str, Scorer] = {}
        seconds = []
        with contextlib.ExitStack() as stack:
            for image in tracked(list(self.photos), candidate.name):
                try:
                    pixels = as_pixels(self.photos[image], settings.loading)
                except ValueError as error:
                    if not self._rules.skip_missing:
                        raise
                    warnings.warn(f"{error}. It is left out", stacklevel=1)
                    continue
                size = pixels.shape[0], pixels.shape[1]
                self._expect_size(image, size, settings)
                start = time.perf_counter()
                found = candidate.detect(pixels)
                seconds.append(time.perf_counter() - start)
                self._expect_labels(candidate, classes, found)
                for kind in () if scorers else self._kinds(found):
                    scorer = Scorer(kind, list(classes.names), self._rules.sigmas)
                    scorers[kind] = stack.enter_context(contextlib.closing(scorer))
                objects = self._truth.objects(image, size, settings.is_rotated)
                detections = list(as_records(found, classes.ids))
                for scorer in scorers.values():
                    scorer.add(objects, detections)
            precisions = {kind: scorer.precision() for kind, scorer in scorers.items()}
        self._expect_sense(candidate, classes, precisions[BOXES].figures["AP"] if seconds else None)
        milliseconds = 1000 * statistics.median(seconds[1:] or seconds)  # the first warms up
        return Score(candidate.name, len(seconds), milliseconds, precisions, classes.names)
