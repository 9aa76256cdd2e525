"""The class names of the data sets that a configuration names."""

import os
import re
from collections.abc import Sequence

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from roideploy_export._detectors.adapters.counts import names_of_training

# detectron2 registers these itself, and a configuration that began in its zoo often still has one.
_BUILT_IN = re.compile(r"(keypoints_)?coco_201[47]_|lvis_v[01]|cityscapes_fine_|voc_20(07|12)_")


def _names_of(data_set: str) -> Sequence[str]:
    if data_set not in MetadataCatalog:
        return ()
    metadata = MetadataCatalog.get(data_set)
    # `register_coco_instances` sets the names only when the annotations are first loaded.
    if not metadata.get("thing_classes") and os.path.isfile(metadata.get("json_file") or ""):
        DatasetCatalog.get(data_set)
    names: Sequence[str] = metadata.get("thing_classes", ())
    return names


def _with_stuff(
    names: list[str] | None, data_set: str, things: int, stuff: int
) -> list[str] | None:
    """The first of its semantic classes stands for all things."""
    if not names:
        return names
    further = MetadataCatalog.get(data_set).get("stuff_classes", ())[1:]
    if further and _BUILT_IN.match(data_set) and data_set.startswith("coco_"):  # it shortens those
        further = [each["name"] for each in COCO_CATEGORIES if not each["isthing"]]
    return [*names, *further] if (len(names), len(further)) == (things, stuff) else names


def registered_names(data_sets: Sequence[str], count: int, stuff: int = 0) -> list[str] | None:
    """The sets for training come first, since they decide what each label means."""
    own = [name for name in data_sets if not _BUILT_IN.match(name)]
    for data_set in own:
        if names := _names_of(data_set):
            things = names_of_training(names, count, f"the data set {data_set}")
            return _with_stuff(things, data_set, count, stuff)
    if own or not data_sets:
        return None
    names = _names_of(data_sets[0])
    return _with_stuff(list(names), data_sets[0], count, stuff) if len(names) == count else None
