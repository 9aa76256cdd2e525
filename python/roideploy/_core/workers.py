"""Threads that take jobs in order.

ThreadPoolExecutor will not do. It takes no job once the main thread has returned, and its shutdown
can deadlock when the garbage collector calls it, as that does for an abandoned generator.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

NAME = "roideploy"  # of each thread
_IDLE_SECONDS = 0.5


def run_at_once(job: Callable[..., Result], *arguments: Any) -> Future[Result]:
    future: Future[Result] = Future()
    try:
        future.set_result(job(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


class Workers:
    """With a count of 0, the caller does each job itself.

    A thread ends when it has been idle for a moment, so that none keeps the process from ending.
    If they are `lasting`, they are daemons instead, and wait until they are closed.
    """

    def __init__(self, count: int, lasting: bool = False) -> None:
        self._count, self._lasting, self._running = count, lasting, 0
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock, self._is_closed = threading.Lock(), False

    def submit(self, job: Callable[..., Result], *arguments: Any) -> Future[Result]:
        if not self._count:
            return run_at_once(job, *arguments)
        future: Future[Result] = Future()
        self._jobs.put((future, job, arguments))
        with self._lock:
            if self._running < self._count:
                threading.Thread(target=self._work, name=NAME, daemon=self._lasting).start()
                self._running += 1
        return future

    def close(self) -> None:
        """Cancels the jobs that have not started. It takes no lock, and waits for nothing."""
        self._is_closed = True
        for _ in range(self._count):
            self._jobs.put(None)

    def _work(self) -> None:
        while self._do_next():
            pass

    def _do_next(self) -> bool:
        """Says whether to go on. Nothing of the job is held afterwards."""
        try:
            entry = self._jobs.get(timeout=None if self._lasting else _IDLE_SECONDS)
        except queue.Empty:
            entry = None
        if entry is None:
            with self._lock:
                is_needed = not self._is_closed and not self._jobs.empty()
                if not is_needed:
                    self._running -= 1
            return is_needed
        future, job, arguments = entry
        if self._is_closed:
            future.cancel()
            return True
        try:
            future.set_result(job(*arguments))
        except BaseException as error:  # which whoever waits raises again
            future.set_exception(error)
        return True
