"""Lets Python's signal handlers run during a long kernel, so that Ctrl-C stops it."""

import ctypes
import functools
import threading
from collections.abc import Iterator

_Check = ctypes.CFUNCTYPE(ctypes.c_int)
_raised: list[BaseException] = []


def _run_handlers() -> Iterator[bool]:
    """Yields whether a handler raised.

    A function would not do: Python runs handlers as it enters one, before any `try` can catch.
    """
    while True:
        try:
            while True:
                yield bool(_raised)
                ctypes.pythonapi.PyErr_CheckSignals()
        except GeneratorExit:
            return
        except BaseException as error:
            _raised.append(error)


_answers = _run_handlers()
next(_answers)
_CHECK = _Check(functools.partial(next, _answers, False))


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def watch(library: ctypes.CDLL, enabled: bool = True) -> None:
    """From now on, its kernels fail when a handler raises. Handlers run only on the main thread.

    Whoever then sees a call fail must call `raise_pending`.
    """
    if _on_main_thread():
        library.roideploy_set_interrupt_check(_CHECK if enabled else None, None, None)


def raise_pending() -> None:
    """Raises what a handler raised during the call that has just failed, if anything."""
    if _raised and _on_main_thread():
        error = _raised[-1]
        _raised.clear()
        raise error from None
