"""One way to run a model on named arrays, whatever runs it."""

import ctypes
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

from roideploy._core.arrays import DeviceArray
from roideploy._core.extras import require
from roideploy._runtime.bound import BoundSession, DeviceArrays, GpuRunner, numpy_dtype
from roideploy._runtime.engine import Engine
from roideploy._runtime.openvino import OpenVinoRunner
from roideploy._runtime.session import (
    CPU,
    CUDA,
    TENSORRT,
    Provider,
    default_providers,
    session,
    session_options,
    with_options,
)
from roideploy._runtime.tensorrt.plan import is_engine

Limits = list[tuple[int, float]]  # the least and the greatest length of each axis

_BFLOAT16 = onnx.TensorProto.BFLOAT16


def _to_array(value: Any) -> NDArray[Any]:
    if value.data_type() != "tensor(bfloat16)":
        return np.asarray(value.numpy())
    array = np.empty(value.shape(), onnx.helper.tensor_dtype_to_np_dtype(_BFLOAT16))
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


class Runner(Protocol):
    """A session, an engine or a PyTorch module."""

    @property
    def dtypes(self) -> Mapping[str, np.dtype[Any]]:
        """Those of the inputs, in their order."""

    @property
    def metadata(self) -> Mapping[str, str]: ...

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]: ...


class FileRunner(Runner, Protocol):
    """What a runtime makes of a file."""

    providers: list[str]  # ONNX Runtime's
    optional_inputs: list[str]
    gpu: GpuRunner | None  # the same model, on arrays that stay on its device

    def limits(self, name: str) -> Limits:
        """Those of an input."""


def _cast(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    result = array.astype(dtype, copy=False)
    narrowed = array.dtype.kind in "iu" and dtype.kind in "iu" and result is not array
    if narrowed and (lost := array[result != array]).size:
        raise ValueError(
            f"input {name} has the value {lost[0]}, which its type {dtype} cannot hold"
        )
    return result


def cast_feeds(runner: Runner, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The arrays that a runner takes, in its types."""
    return {name: _cast(name, feeds[name], dtype) for name, dtype in runner.dtypes.items()}


class SessionRunner:
    """It also takes bfloat16 arrays, which `InferenceSession.run` refuses."""

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto,
        providers: Sequence[Provider] | None = None,
        options: Any = None,
        tf32: bool = True,
    ) -> None:
        self._ort = require("onnxruntime")
        options = options or session_options()
        if options.log_severity_level < 0:  # unless it was set
            options.log_severity_level = 4  # errors arrive as exceptions
        self.session = session(model, options, providers, tf32=tf32)
        self.dtypes = {
            given.name: numpy_dtype(given.name, given.type) for given in self.session.get_inputs()
        }
        self.metadata: Mapping[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.outputs = [given.name for given in self.session.get_outputs()]
        self.providers: list[str] = self.session.get_providers()
        self.optional_inputs = [given.name for given in self.session.get_overridable_initializers()]
        ends = (*self.session.get_inputs(), *self.session.get_outputs())
        self._has_bfloat16 = any(given.type == "tensor(bfloat16)" for given in ends)
        self.gpu: GpuRunner | None = None
        if self.providers[0] in (CUDA, TENSORRT) and CUDA in self.providers:
            ordinal = int(self.session.get_provider_options()[CUDA]["device_id"])
            self.gpu = BoundSession(self.session, ordinal)

    def limits(self, name: str) -> Limits:
        shape = next(given.shape for given in self.session.get_inputs() if given.name == name)
        return [(n, n) if isinstance(n, int) else (0, math.inf) for n in shape]

    def _to_value(self, array: NDArray[Any]) -> Any:
        if array.dtype.name != "bfloat16":
            return self._ort.OrtValue.ortvalue_from_numpy(array)
        return self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(np.uint16), _BFLOAT16
        )

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        arrays = {name: np.asarray(array, order="C") for name, array in feeds.items()}
        if self._has_bfloat16:
            values = {name: self._to_value(array) for name, array in arrays.items()}
            found = map(_to_array, self.session.run_with_ort_values(None, values))
        else:
            found = self.session.run(None, arrays)
        return dict(zip(self.outputs, found, strict=True))


@dataclass(frozen=True)
class _BoundEngine:
    engine: Engine
    ordinal: int = 0

    def __call__(self, feeds: DeviceArrays) -> dict[str, DeviceArray]:
        return self.engine(**feeds)


class EngineRunner:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._engine = Engine(path)
        self.dtypes = {name: dtype for name, (dtype, _) in self._engine.inputs.items()}
        self.metadata: Mapping[str, str] = self._engine._metadata
        self.providers: list[str] = []
        self.optional_inputs: list[str] = []
        self.gpu: GpuRunner | None = _BoundEngine(self._engine)

    def limits(self, name: str) -> Limits:
        return list(zip(*self._engine._shape_range(name), strict=True))

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return self._engine(**feeds)


def for_changing_shapes(providers: Sequence[Provider]) -> list[Provider]:
    """The CUDA provider plans each convolution again at each change of shape, so do it quickly."""
    quick = {"cudnn_conv_algo_search": "HEURISTIC"}
    return [(name, quick | own if name == CUDA else own) for name, own in with_options(providers)]


class _Request(NamedTuple):
    """Each runtime refuses what it cannot follow, but an engine ignores providers and threads."""

    path: str | os.PathLike[str]
    providers: Sequence[Provider] | None
    tf32: bool
    options: Any  # ONNX Runtime's
    threads: int | None
    changing_shapes: bool
    bfloat16: bool


def _open_session(request: _Request) -> FileRunner:
    path, providers = request.path, request.providers
    # A memory pattern takes a second block of memory for a shape's second run, which is no faster.
    options = request.options or session_options(enable_mem_pattern=not request.changing_shapes)
    if request.threads:
        options.intra_op_num_threads = int(request.threads)
    if request.changing_shapes:
        providers = for_changing_shapes(providers or default_providers(path))
    try:
        return SessionRunner(path, providers, options, request.tf32)
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise ValueError(f"ONNX Runtime cannot load {path}: {error}") from None


def _open_in_openvino(request: _Request) -> FileRunner:
    if request.options is not None or dict(with_options(request.providers or ())).keys() - {CPU}:
        raise ValueError("providers and sess_options are for ONNX Runtime, and not for OpenVINO")
    return OpenVinoRunner(request.path, request.threads, request.bfloat16)


def _open_engine(request: _Request) -> FileRunner:
    if not request.tf32:
        raise ValueError(
            f"{request.path} is an engine, whose use of TF32 is settled when it is built: "
            "give --no-tf32 to `roideploy engine` instead"
        )
    if request.options is not None:
        raise ValueError(f"{request.path} is an engine, and sess_options are for ONNX Runtime")
    return EngineRunner(request.path)


@dataclass(frozen=True)
class Runtime:
    name: str
    open: Callable[[_Request], FileRunner]
    reads_onnx: bool = True  # and not a compiled file, whose graph cannot be looked into
    runs_on_cpu: bool = True
    offers_bfloat16: bool = False


ONNX_RUNTIME = Runtime("onnxruntime", _open_session)
_OPENVINO = Runtime("openvino", _open_in_openvino, offers_bfloat16=True)
_TENSORRT = Runtime("tensorrt", _open_engine, reads_onnx=False, runs_on_cpu=False)
_RUNTIMES = {runtime.name: runtime for runtime in (ONNX_RUNTIME, _OPENVINO, _TENSORRT)}


def runtime_of(path: str | os.PathLike[str], name: str | None = None) -> Runtime:
    """The one that is named, if it can run that file, or else the file's own."""
    own = _TENSORRT if is_engine(path) else ONNX_RUNTIME
    if name is None:
        return own
    if name not in _RUNTIMES:
        raise ValueError(f"runtime is {name!r}, but must be one of {', '.join(_RUNTIMES)}")
    if _RUNTIMES[name].reads_onnx == own.reads_onnx or not os.path.isfile(path):
        return _RUNTIMES[name]
    if own.reads_onnx:
        raise ValueError(f"{path} is no engine: build one from it with `roideploy engine`")
    raise ValueError(f"{path} is an engine, which only tensorrt runs: give its ONNX file")


def open_model(
    path: str | os.PathLike[str],
    providers: Sequence[Provider] | None = None,
    tf32: bool = True,
    options: Any = None,
    *,
    threads: int | None = None,
    changing_shapes: bool = False,
    runtime: str | None = None,
    precision: str | None = None,
) -> FileRunner:
    chosen, bfloat16 = runtime_of(path, runtime), precision == "bfloat16"
    if precision not in (None, "float32", "bfloat16"):
        raise ValueError(f"precision is {precision!r}, but must be float32 or bfloat16")
    if bfloat16 and not chosen.offers_bfloat16:
        raise ValueError("bfloat16 is chosen only in the runtime openvino")
    return chosen.open(_Request(path, providers, tf32, options, threads, changing_shapes, bfloat16))
