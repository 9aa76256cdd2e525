"""Gives back memory that is no longer used, which would otherwise add to the next peak."""

import gc

from roideploy._core.platform import trim_heap


def release_unused_memory() -> None:
    gc.collect()  # a graph refers to itself, so its weights stay until this
    trim_heap()
