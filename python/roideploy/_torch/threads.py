"""Lends PyTorch's OpenMP threads to the kernels, and keeps a fork from inheriting them.

A child has none of its parent's threads. GNU OpenMP does not notice, and waits for them for ever.
"""

import ctypes
import functools

import torch

from roideploy._core import abi, native, platform

_TORCH = ctypes.CDLL(torch._C.__file__)  # its symbols include those of the libraries that it links
_OMP_PAUSE_SOFT = 1
_POOLS: list[abi.Threads] = []  # keeps alive what the cached contexts point to


class _OpenMP:
    def __init__(self) -> None:
        # After a fork that came before this import, the parent may have left its team behind.
        self.is_usable = not platform.was_forked()
        self._pause = getattr(_TORCH, "omp_pause_resource_all", None)
        self._is_paused = False

    def before_fork(self) -> None:
        """Ends this thread's team. Parent and child each start another when they need one."""
        can_pause = self.is_usable and self._pause is not None
        self._is_paused = can_pause and self._pause(_OMP_PAUSE_SOFT) == 0  # type: ignore[misc]

    def in_child(self) -> None:
        self.is_usable = self._is_paused
        cpu_context.cache_clear()


_openmp = _OpenMP()
platform.around_fork(_openmp.before_fork, _openmp.in_child)


@functools.cache
def cpu_context(thread_count: int) -> abi.Context:
    """Calls share it, so none may change it. Without OpenMP, each starts threads of its own."""
    parallel = getattr(_TORCH, "GOMP_parallel", None) if _openmp.is_usable else None
    threads = abi.Threads(parallel and ctypes.cast(parallel, ctypes.c_void_p), thread_count)
    _POOLS.append(threads)
    return native.cpu_context(threads)
