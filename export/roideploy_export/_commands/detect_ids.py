"""The ids that a data set gives to the photos and the classes of `roideploy detect`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from roideploy import Detections
from roideploy._detector.settings import Settings
from roideploy_export._data_sets.classes import match_classes
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.photos import expect_stated_size, identify_photos


class Ids:
    """`paths` are the folders and files in which the `photos` were found."""

    def __init__(
        self,
        annotations: str,
        paths: Sequence[str],
        photos: Sequence[Path],
        model: str,
        settings: Settings,
        class_names: Sequence[str] | None,
        shared_classes: bool,
    ) -> None:
        with contextlib.closing(read_data_set(annotations)) as data:
            keys = identify_photos(data, paths, photos)
        self._classes = match_classes(data, settings, model, class_names, shared_classes)
        self._images = {photo: data.images[key] for photo, key in keys.items()}
        self._exif, self.name, self.files = settings.exif, data.name, data.files
        self.is_panoptic = data.segment_folder is not None
        self.of_photos = {photo: image.id for photo, image in self._images.items()}
        self.of_labels: dict[int, Any] = {
            label: data.categories[key].id if key in data.categories else key
            for label, key in self._classes.keys.items()
        }

    def expect_fit(self, photo: Path, found: Detections) -> None:
        self._classes.expect_known(found["labels"])
        expect_stated_size(self.name, self._images[photo], photo, found.photo_size, self._exif)
