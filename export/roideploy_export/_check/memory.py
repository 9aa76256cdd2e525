"""Gives back memory that is no longer used, which would otherwise add to the next peak."""

import ctypes
import gc


def release_unused_memory() -> None:
    gc.collect()  # a graph refers to itself, so its weights stay until this
    # glibc keeps the gaps that tensors leave in its heap.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
