"""From an iterable of photos to their detections, with each photo whole or in tiles."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import Any, TypeVar

from roideploy._core.arrays import Array
from roideploy._detector.batches import in_order
from roideploy._detector.detections import Detections
from roideploy._detector.pipeline import Pipeline
from roideploy._detector.tiles import Progress, detect_in_tiles, fits_a_tile
from roideploy._photos import Photo
from roideploy._photos.large import as_large

Item = TypeVar("Item")
Result = TypeVar("Result")
Outcomes = Generator[Result | Exception, None, None]

_READ_AHEAD = 15  # photos, among half of which a batch finds others of its shape
_TILES_AHEAD_ON_CPU = 2  # where a batch only takes more memory


def _usual_read_ahead(pipeline: Pipeline) -> int:
    return max(_READ_AHEAD, 2 * pipeline.max_batch - 1)


def _outcome(job: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return job(item)
    except Exception as error:
        return error


def _with_boxes(photos: Iterator[Photo], boxes: Iterator[Any]) -> Iterator[tuple[Photo, Any]]:
    for photo, own in itertools.zip_longest(photos, boxes):
        if photo is None or own is None:
            raise ValueError("boxes must have an array for each photo, but has more or fewer")
        yield photo, own


def _finished(pipeline: Pipeline, outputs: Outcomes[Any]) -> Outcomes[Detections]:
    with contextlib.closing(outputs):
        for each in outputs:
            yield each if isinstance(each, Exception) else _outcome(pipeline.finish, each)


def whole(
    pipeline: Pipeline, photos: Iterable[Photo], boxes: Iterable[Any] | None, read_ahead: int | None
) -> Outcomes[Detections]:
    are_several = isinstance(photos, Collection) and len(photos) > 1
    if read_ahead is None:
        read_ahead = _usual_read_ahead(pipeline) if are_several else 0
    inputs: Iterator[tuple[Photo, Any]]
    if boxes is None:
        inputs = ((photo, None) for photo in photos)
    else:
        inputs = _with_boxes(iter(photos), iter(boxes))
    return _finished(pipeline, in_order(pipeline, inputs, read_ahead, are_several))


def _run_tiles(pipeline: Pipeline, tiles: Iterable[Array]) -> Iterator[Any]:
    ahead = _usual_read_ahead(pipeline) if pipeline.runner.gpu else _TILES_AHEAD_ON_CPU
    outputs = in_order(pipeline, ((tile, None) for tile in tiles), ahead, files_stay=False)
    with contextlib.closing(outputs):
        for each in outputs:
            if isinstance(each, Exception):
                raise each
            yield each.arrays


def _search(pipeline: Pipeline, progress: Progress | None, given: Photo) -> Detections:
    photo = as_large(given, pipeline.settings.loading)
    if fits_a_tile(pipeline.settings, size := photo.shape[:2]):
        batch = pipeline.stack([pipeline.prepare(photo.window(0, 0, *size))])
        return pipeline.finish(pipeline.run(batch)[0])
    run = functools.partial(_run_tiles, pipeline)
    rows = detect_in_tiles(pipeline.settings, photo, run, pipeline.cpu, progress)
    return pipeline.as_detections(rows, size).select(pipeline.admits(rows))


def in_tiles(
    pipeline: Pipeline, photos: Iterable[Photo], progress: Progress | None
) -> Outcomes[Detections]:
    """The photos run in turn, and their tiles are read ahead."""
    search = functools.partial(_search, pipeline, progress)
    return (_outcome(search, photo) for photo in photos)
