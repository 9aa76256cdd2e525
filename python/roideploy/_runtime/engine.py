"""Runs TensorRT engines."""

import contextlib
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from roideploy._core.arrays import DeviceArray
from roideploy._core.cuda import Stream
from roideploy._core.cuda_build import why_kernels_fail
from roideploy._core.device import NO_DEVICE, compute_capabilities, cuda_devices
from roideploy._core.extras import require
from roideploy._runtime import tensorrt
from roideploy._runtime.cuda_libraries import why_tensorrt_fails
from roideploy._runtime.tensorrt.kernel_cache import CacheFile, KernelCache
from roideploy._runtime.tensorrt.metadata import unpack_metadata
from roideploy._runtime.tensorrt.plan import fault_of


def _save(cache: KernelCache, stream: Stream, _runtime_kept_alive: Any) -> None:
    # A device that has failed refuses its context.
    with contextlib.suppress(RuntimeError), stream.current():
        cache.save()


class Engine:
    """Loads a TensorRT engine onto a GPU, with roideploy's plugins registered.

    An engine is a model that `roideploy_export.build_engine` has compiled. It loads only in the
    release of TensorRT that built it, and on a kind of GPU that it was built for. Use this class
    for tensors that you prepare yourself, and `Detector` to run a whole detector on photos.

    Args:
        path: The engine's file.
        device: The index of the CUDA device, from 0.

    Attributes:
        inputs (dict[str, tuple[numpy.dtype, tuple[int, ...]]]): Each input's type and shape by
            name, in the engine's order. An axis that may vary is -1.
        outputs (dict[str, tuple[numpy.dtype, tuple[int, ...]]]): The same for the outputs.

    Raises:
        FileNotFoundError: There is no such file.
        ImportError: TensorRT is not installed, or is too old.
        RuntimeError: There is no CUDA device, the driver is too old for TensorRT, or the engine is
            damaged or was built for another release or GPU.
        ValueError: There is no device with that index.

    Examples:
        >>> import numpy as np, roideploy
        >>> features, rois = np.ones((1, 8, 32, 32), np.float32), np.float32([[0, 4, 4, 90, 70]])
        >>> engine = roideploy.Engine("pool.engine")  # doctest: +SKIP
        >>> pooled = engine(input=features, rois=rois)["output"]  # doctest: +SKIP
    """

    def __init__(self, path: str | os.PathLike[str], device: int = 0) -> None:
        if not os.path.isfile(path):
            raise FileNotFoundError(f"there is no engine file {os.fspath(path)}")
        if reason := why_tensorrt_fails(tensorrt.expect_installed()):
            raise RuntimeError(f"cannot load {path}: {reason}")
        trt: Any = tensorrt.load()
        if not cuda_devices():
            fault = fault_of(path, trt.__name__, trt.__version__)
            raise RuntimeError(
                f"cannot load {path}: {'; also, '.join(filter(None, (fault, NO_DEVICE)))}"
            )
        if not 0 <= device < len(cuda_devices()):
            raise ValueError(
                f"device is {device}, but there are {len(cuda_devices())} CUDA devices"
            )

        self._device, self._lock, self._log = device, threading.Lock(), tensorrt.logger(trt)
        self._errors: list[str] = []  # TensorRT's, in the call that holds the lock
        self._stream = Stream(device)
        self._spare = self._stream.empty([0], np.uint8)  # TensorRT takes no null address
        with self._stream.current():
            tensorrt.register(trt)
            with self._log.listen() as errors:
                self._load(trt, path)
        if self._context is None:
            capability = compute_capabilities()[device]
            fault = fault_of(path, trt.__name__, trt.__version__, capability)
            causes = filter(None, (fault, *errors[:2]))
            raise RuntimeError(f"cannot load {path}: {'; '.join(causes) or 'TensorRT refuses it'}")

        self._metadata = unpack_metadata(self._engine.name.encode())
        self.inputs: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self.outputs: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        for name in map(self._engine.get_tensor_name, range(self._engine.num_io_tensors)):
            side = (
                self.inputs if self._engine.get_tensor_mode(name).name == "INPUT" else self.outputs
            )
            dtype = tensorrt.numpy_dtype(self._engine.get_tensor_dtype(name).name)
            side[name] = (dtype, tuple(self._engine.get_tensor_shape(name)))

    def _load(self, trt: Any, path: str | os.PathLike[str]) -> None:
        self._context: Any = None  # first, so that it is freed before all that it uses
        self._runtime = trt.Runtime(self._log)
        self._engine = self._runtime.deserialize_cuda_engine(Path(path).read_bytes())
        if self._engine is None:
            return
        if not hasattr(trt, "IRuntimeCache"):
            self._context = self._engine.create_execution_context()
            return
        self._kernels = KernelCache(self._engine, CacheFile(path, cuda_devices()[self._device]))
        self._context = self._engine.create_execution_context(self._kernels.config)
        if self._context is not None:
            self._kernels.save()
            # It goes on to compile kernels for the shapes that it meets.
            weakref.finalize(self, _save, self._kernels, self._stream, self._runtime)

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """Runs the engine once. Calls from several threads take turns.

        The inputs are all NumPy arrays, or all PyTorch tensors on the engine's device. Each must
        have the type in `inputs`, and a shape within the range that the engine was built for.
        Tensors stay on the device, and the work is ordered with PyTorch's current stream.

        Args:
            *inputs (numpy.ndarray | Tensor): Inputs in the engine's order.
            **named (numpy.ndarray | Tensor): Inputs by name.

        Returns:
            The outputs by name: NumPy arrays for arrays, and CUDA tensors for tensors.

        Raises:
            ValueError: An input is missing, or has the wrong type, shape or device. An engine with
                an output whose shape depends on the data is refused too.
            RuntimeError: TensorRT or CUDA failed.
        """
        given = dict(zip(self.inputs, inputs, strict=False)) | named
        if given.keys() != self.inputs.keys() or len(inputs) + len(named) != len(given):
            raise ValueError(f"the engine takes {', '.join(self.inputs)}, each once")
        on_device = [getattr(value, "is_cuda", False) for value in given.values()]
        if any(on_device) and not all(on_device):
            raise ValueError("the inputs must be all arrays, or all CUDA tensors")
        with self._lock, self._stream.current(), self._log.listen() as self._errors:
            return self._run_tensors(given) if any(on_device) else self._run_arrays(given)

    def _shape_range(self, name: str) -> tuple[Sequence[int], Sequence[int]]:
        if -1 not in (declared := self.inputs[name][1]):
            return declared, declared
        least, _, greatest = self._engine.get_tensor_profile_shape(name, 0)
        return least, greatest

    def _set_shapes(self, given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """Returns those of the outputs."""
        for name, value in given.items():
            (dtype, declared), shape = self.inputs[name], tuple(value.shape)
            if (found := str(value.dtype).removeprefix("torch.")) != dtype.name:
                raise ValueError(f"{name} is {found}, but must be {dtype.name}")
            least, greatest = self._shape_range(name)
            limits = zip(least, shape, greatest, strict=False)
            if len(shape) != len(declared) or not all(a <= n <= b for a, n, b in limits):
                raise ValueError(
                    f"{name} has shape {list(shape)}, "
                    f"but the engine takes {list(least)} to {list(greatest)}"
                )
            if not self._context.set_input_shape(name, shape):
                raise ValueError(f"TensorRT refuses the shape of {name}: {' '.join(self._errors)}")
        shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self.outputs}
        if self._errors:
            raise ValueError(f"the inputs' shapes do not fit together: {self._errors[0]}")
        for name, shape in shapes.items():
            if -1 in shape:
                raise ValueError(f"the shape of {name} depends on data, which Engine cannot run")
        return shapes

    def _enqueue(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            self._context.set_tensor_address(name, address or self._spare.address)
        if not self._context.execute_async_v3(self._stream.handle):
            causes = filter(None, (why_kernels_fail(self._device), *self._errors[:2]))
            raise RuntimeError(f"the engine failed: {'; '.join(causes)}")

    def _run_arrays(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`Detector` gives arrays that are on the device already, and downloads what it needs."""
        is_bound = any(isinstance(value, DeviceArray) for value in given.values())
        arrays = given if is_bound else {name: np.asarray(value) for name, value in given.items()}
        outputs = {
            name: self._stream.empty(shape, self.outputs[name][0])
            for name, shape in self._set_shapes(arrays).items()
        }
        inputs = {name: self._stream.put(array) for name, array in arrays.items()}
        with self._stream.waiting():
            self._enqueue({name: array.address for name, array in (inputs | outputs).items()})
        if is_bound:
            return outputs
        return dict(zip(outputs, self._stream.download([*outputs.values()]), strict=True))

    def _run_tensors(self, given: Mapping[str, Any]) -> dict[str, Any]:
        torch = require("torch")
        device = torch.device("cuda", self._device)
        tensors = {}
        for name, tensor in given.items():
            if tensor.device != device:
                raise ValueError(f"{name} is on {tensor.device}, but the engine is on {device}")
            # TensorRT needs dense tensors that start at a multiple of 256 bytes.
            tensors[name] = (
                tensor.contiguous()
                if tensor.data_ptr() % 256 == 0
                else tensor.clone(memory_format=torch.contiguous_format)
            )
        outputs = {
            name: torch.empty(
                shape, dtype=getattr(torch, self.outputs[name][0].name), device=device
            )
            for name, shape in self._set_shapes(tensors).items()
        }
        # One stream of its own keeps calls from different streams from sharing its memory at once.
        own, current = (
            torch.cuda.ExternalStream(self._stream.handle, device),
            torch.cuda.current_stream(device),
        )
        own.wait_stream(current)
        try:
            self._enqueue({name: tensor.data_ptr() for name, tensor in (tensors | outputs).items()})
        finally:
            current.wait_stream(own)
        return outputs
