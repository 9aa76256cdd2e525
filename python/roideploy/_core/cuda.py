"""A CUDA stream, with memory on its device and pinned memory for the way there and back."""

import contextlib
import ctypes
import math
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from roideploy._core import abi, device, native
from roideploy._core.arrays import AnyArray, Array, DeviceArray

_OUT_OF_MEMORY = 2  # of CUresult
_NON_BLOCKING = 1  # a stream that does not wait for the default one
_RELAXED = 2  # a thread whose calls do not disturb another's capture of a CUDA graph
_LEAST_BLOCK = 256

# The driver's functions that allocate and free each kind of memory.
_ON_DEVICE, _PINNED = ("cuMemAlloc_v2", "cuMemFree_v2"), ("cuMemAllocHost_v2", "cuMemFreeHost")
_Kind = tuple[str, str]


def _call(name: str, *arguments: Any) -> None:
    driver = device.driver()
    if driver is None:
        raise RuntimeError(device.NO_DEVICE)
    if status := getattr(driver, name)(*arguments):
        text = ctypes.c_char_p()
        driver.cuGetErrorName(status, byref(text))
        kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"CUDA: {name} failed with {text.value.decode() if text.value else status}")


def _created(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(name, byref(made), *arguments)
    return made


@contextlib.contextmanager
def _inside(context: c_void_p) -> Iterator[None]:
    mode = c_int(_RELAXED)
    _call("cuCtxPushCurrent_v2", context)
    try:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))
        _created("cuCtxPopCurrent_v2")


def _release(context: c_void_p, stream: c_void_p, blocks: list[tuple[_Kind, c_void_p]]) -> None:
    with contextlib.suppress(RuntimeError), _inside(context):  # a device that failed refuses all
        _call("cuStreamSynchronize", stream)
        for (_, free), address in blocks:
            _call(free, address)
        _call("cuStreamDestroy_v2", stream)


class _Loan:
    """A stream's block of memory, which is spare again once nothing refers to this."""

    def __init__(self, stream: "Stream", address: int, spare: list[int]) -> None:
        self._stream, self.address = stream, address
        weakref.finalize(self, spare.append, address).atexit = False

    def memory(self, size: int) -> memoryview:
        """Of a pinned one."""
        return memoryview((ctypes.c_byte * size).from_address(self.address))


class Stream:
    """On a device's primary context, which PyTorch, ONNX Runtime and TensorRT share.

    Each method waits for its own work, so any thread or stream may use the result. Memory is kept
    and lent again, since allocating it would stall the whole device.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal, handle = ordinal, c_int()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(handle), ordinal)
        self._context = _created("cuDevicePrimaryCtxRetain", handle)
        with self.current():
            self._stream = _created("cuStreamCreate", _NON_BLOCKING)
        self.handle = self._stream.value or 0
        self._blocks: list[tuple[_Kind, c_void_p]] = []
        self._spare: defaultdict[tuple[_Kind, int], list[int]] = defaultdict(list)
        weakref.finalize(self, _release, self._context, self._stream, self._blocks).atexit = False

    def current(self) -> contextlib.AbstractContextManager[None]:
        return _inside(self._context)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """For queuing work, which is done when this ends."""
        with self.current():
            try:
                yield
            finally:
                _call("cuStreamSynchronize", self._stream)

    def _borrow(self, kind: _Kind, size: int) -> _Loan:
        rounded = 1 << (max(size, _LEAST_BLOCK) - 1).bit_length()
        spare = self._spare[kind, rounded]
        with contextlib.suppress(IndexError):
            return _Loan(self, spare.pop(), spare)
        allocate, _ = kind
        with self.current():
            address = _created(allocate, c_size_t(rounded))
        self._blocks.append((kind, address))
        return _Loan(self, address.value or 0, spare)

    def _copy(self, way: str, target: int, source: int, size: int) -> None:
        if size:
            ends = c_void_p(target), c_void_p(source)
            _call(f"cuMemcpy{way}Async_v2", *ends, c_size_t(size), self._stream)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """Its address is never null, and is a multiple of 256."""
        loan = self._borrow(_ON_DEVICE, np.dtype(dtype).itemsize * math.prod(shape))
        return DeviceArray.dense(loan.address, shape, dtype, loan)

    def put(self, array: AnyArray) -> DeviceArray:
        """Uploads an array of the host's."""
        if isinstance(array, DeviceArray):
            return array
        target, pinned = self.empty(array.shape, array.dtype), self._borrow(_PINNED, array.nbytes)
        np.ndarray(array.shape, array.dtype, pinned.memory(array.nbytes))[...] = array
        with self.waiting():
            self._copy("HtoD", target.address, pinned.address, array.nbytes)
        return target

    def download(self, arrays: Sequence[DeviceArray]) -> list[Array]:
        """Of any strides."""
        staged = []
        with self.waiting():
            for array in arrays:
                axes = zip(array.shape, array.strides, strict=True)
                reaches = [max(length - 1, 0) * stride for length, stride in axes]
                before = -sum(reach for reach in reaches if reach < 0)
                size = sum(map(abs, reaches)) + array.dtype.itemsize if array.nbytes else 0
                pinned = self._borrow(_PINNED, size)
                self._copy("DtoH", pinned.address, array.address - before, size)
                staged.append((array, pinned, size, before))
        results: list[Array] = []
        for array, pinned, size, before in staged:
            if size:
                memory = pinned.memory(size)
                pinned_view: Array = np.ndarray(
                    array.shape, array.dtype, memory, before, array.strides
                )
                results.append(pinned_view.copy())
            else:
                results.append(np.empty(array.shape, array.dtype))
        return results

    def copy(self, targets: Sequence[DeviceArray], sources: Sequence[DeviceArray]) -> None:
        """All are dense."""
        with self.waiting():
            for target, source in zip(targets, sources, strict=True):
                if (target.shape, target.dtype) != (source.shape, source.dtype):
                    raise ValueError(f"cannot copy the shape {source.shape} to {target.shape}")
                self._copy("DtoD", target.address, source.address, source.nbytes)

    def copy_of(self, array: AnyArray) -> DeviceArray:
        """Of an array of the host's, or of a dense one on the device."""
        if not isinstance(array, DeviceArray):
            return self.put(array)
        target = self.empty(array.shape, array.dtype)
        self.copy([target], [array])
        return target

    def stack(self, parts: Sequence[DeviceArray]) -> DeviceArray:
        """Along their first axis, whose length is 1 in each."""
        if len(parts) == 1:
            return parts[0]
        whole = self.empty((len(parts), *parts[0].shape[1:]), parts[0].dtype)
        self.copy([whole[n : n + 1] for n in range(len(parts))], parts)
        return whole

    def run(
        self, operator: native.Operator, inputs: Sequence[abi.Tensor], output: abi.Tensor
    ) -> None:
        size = operator.workspace(inputs, preferred=True)
        workspace = self._borrow(_ON_DEVICE, size)
        context = abi.Context(native.Device.CUDA, stream=self.handle)
        context.workspace, context.workspace_bytes = workspace.address, size
        with self.waiting():
            operator.forward(inputs, output, context)
