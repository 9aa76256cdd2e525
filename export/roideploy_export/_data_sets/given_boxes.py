"""A data set's boxes, as a detector that has no proposal network takes them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import rotated
from roideploy._detector.results import box_outputs
from roideploy._detector.settings import Settings, Size
from roideploy_export._data_sets.annotation import Annotation, annotations_of
from roideploy_export._data_sets.data_set import DataSet, Key
from roideploy_export._data_sets.photos import expect_stated_size
from roideploy_export._data_sets.survey import Survey


def as_given(things: Sequence[Annotation], settings: Settings, in_degrees: bool) -> Array:
    """`in_degrees` is what `Annotation.rotated_box` asks."""
    if not settings.is_rotated:
        boxes = np.reshape([thing.bbox for thing in things], (-1, 4))
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    boxes = np.reshape([thing.rotated_box(in_degrees) for thing in things], (-1, 5))
    if settings.box_convention != "degrees":
        boxes = rotated.in_convention(boxes, settings.box_convention)
    return box_outputs(settings, boxes)["boxes"]


class AnnotatedBoxes:
    """Those of every class, in the order of the annotations."""

    def __init__(
        self, data: DataSet, keys: Mapping[Path, Key], settings: Settings, angles: str | None
    ) -> None:
        self._data, self._keys, self._settings, self.name = data, keys, settings, data.name
        survey = Survey(data.name)
        for key in keys.values():
            if size := data.nominal_size(key):
                survey.add(annotations_of(data, key, size))
        self._in_degrees = survey.expect_boxes_for(settings, data.is_one_file, angles)

    def __call__(self, photo: Path, size: Size) -> Array:
        data, key = self._data, self._keys[photo]
        expect_stated_size(data.name, data.images[key], photo, size, self._settings.exif)
        return as_given(annotations_of(data, key, size), self._settings, self._in_degrees)
