"""Divides the photos between choosing the changes and checking them."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from roideploy._detector.settings import Settings
from roideploy_export._commands.quantize_examples import Photos, without_copies
from roideploy_export._commands.tune.loss import Pixels
from roideploy_export._data_sets import evaluation
from roideploy_export._data_sets.data_set import DataSet
from roideploy_export._data_sets.photos import locate_photos
from roideploy_export._data_sets.tiles import Cutter
from roideploy_export._io.arrays import is_archive
from roideploy_export._io.photos import examples_at, spread
from roideploy_export._io.text import counted

LEAST_PHOTOS = 40


def expect_enough(count: int) -> None:
    if count < LEAST_PHOTOS:
        raise ValueError(
            f"got {counted(count, 'different photo')}, but a loss shows only on {LEAST_PHOTOS}: "
            "half of them choose the changes, and the others check those. "
            "With --tile, each tile counts"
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


def plain_halves(
    images: Sequence[str], limit: int, settings: Settings, folder: Path
) -> tuple[list[Half], list[Path]]:
    """Also the files that were found. Tiles take the photos' place, and are written to `folder`."""
    found = photos = [p for p in examples_at(images) if p.exists() and not is_archive(p)]
    if settings.tile:
        cutter = Cutter(settings, folder)
        photos, settings = cutter.cut_photos(found, limit), cutter.settings
    return [Half(own, Photos(own, settings).pixels, None) for own in _divided(photos, limit)], found


def annotated_halves(
    stack: contextlib.ExitStack,
    data: DataSet,
    images: Sequence[str],
    limit: int,
    name: str,
    settings: Settings,
    scoring: evaluation.Options,
    folder: Path,
) -> tuple[list[Half], list[Path]]:
    """The same, of those photos of the annotations that the folder has."""
    located = locate_photos(data, Path(images[0]) if images else None, skip_missing=True)
    found = [*data.files, *located.values()]
    if settings.tile:
        cutter = Cutter(settings, folder)
        (data, located), settings = cutter.cut_data_set(data, located, limit), cutter.settings
        stack.callback(data.close)
    keys, halves = {path: key for key, path in located.items()}, []
    for own in _divided(keys, limit):
        photos = {keys[path]: path for path in own}
        scored = evaluation.Evaluation(data, photos, name, settings, scoring)
        halves.append(Half(own, scored.pixels, scored))
    return halves, found
