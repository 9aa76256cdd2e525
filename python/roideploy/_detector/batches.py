"""Runs a stream of photos in batches, and keeps its order."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from roideploy._detector.detections import Detections
from roideploy._detector.pipeline import Pipeline, Tensors
from roideploy._photos import Photo

_MAX_WAITING_BYTES = 2**29  # since an end-to-end graph takes each photo whole


@dataclass
class _Waiting:
    tensors: Tensors  # its inputs, and then its outputs. Masks are pasted only when its turn comes
    has_run: bool = False


def _shape(photo: _Waiting) -> tuple[int, ...]:
    return next(iter(photo.tensors.arrays.values())).shape


def _bytes_of(waiting: deque[_Waiting]) -> int:
    return sum(array.nbytes for photo in waiting for array in photo.tensors.arrays.values())


def _batch_of_first(pipeline: Pipeline, waiting: deque[_Waiting]) -> list[_Waiting]:
    alike = [
        photo for photo in waiting if not photo.has_run and _shape(photo) == _shape(waiting[0])
    ]
    return alike[: pipeline.max_batch]


def _run(pipeline: Pipeline, batch: list[_Waiting]) -> None:
    """If they fail together, the first runs alone."""
    try:
        outputs = pipeline.run([photo.tensors for photo in batch])
    except Exception:
        if len(batch) == 1:
            raise
        outputs = pipeline.run([batch[0].tensors])
    for photo, tensors in zip(batch, outputs, strict=False):
        photo.tensors, photo.has_run = tensors, True


def _take_first(pipeline: Pipeline, waiting: deque[_Waiting]) -> Detections | Exception:
    try:
        if not waiting[0].has_run:
            _run(pipeline, _batch_of_first(pipeline, waiting))
        return pipeline.finish(waiting[0].tensors)
    except Exception as error:
        return error
    finally:
        waiting.popleft()


def in_order(
    pipeline: Pipeline, photos: Iterator[Photo], read_ahead: int
) -> Iterator[Detections | Exception]:
    """Gives each photo's results or its error. An error of `photos` itself is raised last."""
    waiting: deque[_Waiting] = deque()

    def take(leave: int) -> Iterator[Detections | Exception]:
        while waiting and (
            len(waiting) > leave
            or _bytes_of(waiting) > _MAX_WAITING_BYTES
            or waiting[0].has_run
            or len(_batch_of_first(pipeline, waiting)) == pipeline.max_batch
        ):
            yield _take_first(pipeline, waiting)

    try:
        for photo in photos:
            try:
                waiting.append(_Waiting(pipeline.prepare(pipeline.read(photo))))
            except Exception as error:
                yield from take(leave=0)
                yield error
            yield from take(leave=read_ahead)
    except Exception:
        yield from take(leave=0)
        raise
    yield from take(leave=0)
