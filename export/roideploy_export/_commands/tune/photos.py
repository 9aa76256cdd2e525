"""Divides the photos between choosing the changes and checking them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from roideploy._detector.settings import Settings
from roideploy_export._commands.quantize_examples import Photos, without_copies
from roideploy_export._commands.tune.loss import Pixels
from roideploy_export._data_sets import evaluation
from roideploy_export._data_sets.data_set import DataSet
from roideploy_export._data_sets.photos import locate_photos
from roideploy_export._io.arrays import is_archive
from roideploy_export._io.photos import examples_at, spread
from roideploy_export._io.text import counted

LEAST_PHOTOS = 40


def expect_enough(count: int) -> None:
    if count < LEAST_PHOTOS:
        raise ValueError(
            f"got {counted(count, 'different photo')}, but a loss shows only on {LEAST_PHOTOS}: "
            "half of them choose the changes, and the others check those"
        )


@dataclass(frozen=True)
class Half:
    files: Sequence[Path]
    pixels: Pixels
    evaluation: evaluation.Evaluation | None


def _divided(found: Iterable[Path], limit: int) -> tuple[list[Path], list[Path]]:
    """Every second photo is in the same half, and no copy of it is in the other."""
    photos = without_copies(spread(list(found), limit))
    expect_enough(len(photos))
    return photos[::2], photos[1::2]


def plain_halves(images: Sequence[str], limit: int, settings: Settings) -> list[Half]:
    found = (path for path in examples_at(images) if path.exists() and not is_archive(path))
    return [Half(own, Photos(own, settings).pixels, None) for own in _divided(found, limit)]


def annotated_halves(
    data: DataSet,
    images: Sequence[str],
    limit: int,
    name: str,
    settings: Settings,
    scoring: evaluation.Options,
) -> list[Half]:
    """Of those photos of the annotations that the folder has."""
    located = locate_photos(data, Path(images[0]) if images else None, skip_missing=True)
    keys, halves = {path: key for key, path in located.items()}, []
    for own in _divided(keys, limit):
        photos = {keys[path]: path for path in own}
        scored = evaluation.Evaluation(data, photos, name, settings, scoring)
        halves.append(Half(own, scored.pixels, scored))
    return halves
