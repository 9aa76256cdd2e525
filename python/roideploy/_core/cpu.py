"""Runs the kernels on NumPy's arrays. `cuda.Stream` has the same methods for a device's."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from roideploy._core import abi, native
from roideploy._core.arrays import Array
from roideploy._core.platform import usable_cores

_CACHE_LINE = 64
_MAX_THREADS = 8  # by default: beyond that, a photo's steps wait for memory


class Cpu:
    def __init__(self, threads: int | None = 1) -> None:
        """None is one for each core."""
        self.threads = int(threads or min(usable_cores(), _MAX_THREADS))
        self._pool = abi.Threads(None, self.threads)
        self.context = native.cpu_context(self._pool)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        """It starts on a cache line, which lets a kernel write whole ones."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)

    def put(self, array: Array) -> Array:
        """As the kernels can read it."""
        is_readable = array.flags.aligned and min(array.strides, default=0) >= 0
        return array if is_readable else array.copy()

    def copy_of(self, array: Array) -> Array:
        return array.copy()

    def stack(self, parts: Sequence[Array]) -> Array:
        """Along their first axis."""
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def run(
        self, operator: native.Operator, inputs: Sequence[abi.Tensor], output: abi.Tensor
    ) -> None:
        workspace = np.empty(operator.workspace(inputs), np.uint8)
        context = abi.Context.from_buffer_copy(self.context)
        context.workspace, context.workspace_bytes = workspace.ctypes.data, workspace.size
        operator.forward(inputs, output, context)
