"""Runs a stream of photos in batches, with its steps side by side, and keeps its order.

The caller's thread takes the photos and gets their outputs. Some threads read files, one makes
the batches, and one runs the network. Which photos share a batch never depends on their timing.
"""

import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any

from roideploy._core.workers import Workers, run_at_once
from roideploy._detector.pipeline import Batch, Pipeline, Tensors
from roideploy._photos import Photo

_MAX_WAITING_BYTES = 2**29  # since an end-to-end graph takes each photo whole
_MAX_READERS = 4


@dataclass
class _Waiting:
    inputs: futures.Future[Tensors]
    batched: futures.Future[None] | None = None  # when it is done, the next two are set
    outputs: futures.Future[Sequence[Tensors | Exception]] | None = None  # of its whole batch
    place: int = 0

    def shape(self) -> tuple[int, ...]:
        return tuple(next(iter(self.inputs.result().arrays.values())).shape)

    def bytes_held(self) -> int:
        if not self.inputs.done() or self.inputs.exception():
            return 0
        return sum(array.nbytes for array in self.inputs.result().arrays.values())


class _Stages:
    def __init__(self, pipeline: Pipeline, read_ahead: int, files_stay: bool) -> None:
        self._pipeline, self._read_ahead, self._process = pipeline, read_ahead, os.getpid()
        # The source may write over anything else as soon as it is asked for more.
        self._read_later = (bytes, str, os.PathLike) if files_stay else (bytes,)
        # Half of the photos look for a batch, while the others are in the network.
        self._partners = max(read_ahead - 1, 0) // 2
        self._reader_count = min(pipeline.threads, _MAX_READERS)
        self._readers, self._batcher, self._network = (
            Workers(count if read_ahead else 0) for count in (self._reader_count, 1, 1)
        )
        self.waiting: deque[_Waiting] = deque()

    def close(self) -> None:
        for workers in (self._readers, self._batcher, self._network):
            workers.close()
        self.waiting.clear()  # which an error's traceback would keep

    def _expect_own_process(self) -> None:
        if self._read_ahead and os.getpid() != self._process:
            raise RuntimeError("a stream cannot go on after a fork: start a new one in the child")

    def take(self, photo: Photo, boxes: Any) -> None:
        self._expect_own_process()
        can_wait = isinstance(photo, self._read_later) and boxes is None
        submit = self._readers.submit if can_wait else run_at_once
        self.waiting.append(_Waiting(submit(self._pipeline.prepare, photo, boxes)))
        self.dispatch(len(self.waiting) - self._partners)
        if len(self.waiting) > self._reader_count:  # so that few photos are of an unknown size
            futures.wait([self.waiting[-1 - self._reader_count].inputs])

    def dispatch(self, count: int) -> None:
        """Sends the first so many on their way to the network."""
        photos = list(self.waiting)
        for n, photo in enumerate(photos[: max(count, 0)]):
            if photo.batched is None:
                window = photos[n : n + 1 + self._partners]
                photo.batched = self._batcher.submit(self._batch_first, window)

    def _batch_first(self, window: Sequence[_Waiting]) -> None:
        if window[0].outputs is not None:
            return
        shape, alike = window[0].shape(), [window[0]]
        for photo in window[1:]:
            if len(alike) == self._pipeline.max_batch:
                break
            if photo.outputs is None and not photo.inputs.exception() and photo.shape() == shape:
                alike.append(photo)
        inputs = [photo.inputs.result() for photo in alike]
        outputs = self._network.submit(self._run, self._pipeline.stack(inputs), inputs)
        for place, photo in enumerate(alike):
            photo.place, photo.outputs = place, outputs

    def _run(self, batch: Batch, inputs: Sequence[Tensors]) -> Sequence[Tensors | Exception]:
        """If they fail together, each runs alone."""
        try:
            return self._pipeline.run(batch)
        except Exception as error:
            if len(inputs) == 1:
                return [error]
        return [self._run(self._pipeline.stack([one]), [one])[0] for one in inputs]

    def is_first_due(self) -> bool:
        if not self.waiting:
            return False
        outputs = self.waiting[0].outputs
        return (
            len(self.waiting) > self._read_ahead
            or (outputs is not None and outputs.done())
            or sum(photo.bytes_held() for photo in self.waiting) > _MAX_WAITING_BYTES
        )

    def give_first(self) -> Tensors | Exception:
        self._expect_own_process()
        self.dispatch(1)
        photo = self.waiting.popleft()
        try:
            assert photo.batched is not None
            photo.batched.result()
            assert photo.outputs is not None
            return photo.outputs.result()[photo.place]
        except Exception as error:
            return error

    def give_all(self) -> Iterator[Tensors | Exception]:
        self.dispatch(len(self.waiting))
        while self.waiting:
            yield self.give_first()


def in_order(
    pipeline: Pipeline, photos: Iterator[tuple[Photo, Any]], read_ahead: int, files_stay: bool
) -> Generator[Tensors | Exception, None, None]:
    """Gives each photo's outputs or its error. An error of `photos` itself is raised last.

    Each photo comes with its given boxes, or None.
    `files_stay` says that taking a later photo changes no file, as a generator's code might.
    """
    stages = _Stages(pipeline, read_ahead, files_stay)
    try:
        for photo, boxes in photos:
            stages.take(photo, boxes)
            while stages.is_first_due():
                yield stages.give_first()
    except Exception:
        yield from stages.give_all()
        raise
    else:
        yield from stages.give_all()
    finally:
        stages.close()
