"""ONNX Runtime sessions that know roideploy's operators."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from roideploy._core import interrupts, native
from roideploy._core.cuda_build import why_kernels_fail
from roideploy._core.device import NO_DEVICE, cuda_devices
from roideploy._core.extras import require
from roideploy._core.libraries import ort_library_path
from roideploy._runtime.cuda_libraries import why_a_library_is_missing, why_onnxruntime_fails
from roideploy._runtime.outline import is_int8_for_cpu, outline
from roideploy._runtime.tensorrt import provider as tensorrt_provider

if TYPE_CHECKING:
    import onnx
    import onnxruntime

    from roideploy._runtime.outline import Model

Provider = str | tuple[str, dict[str, Any]]

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_SHORT_NAMES = {CUDA: "CUDA", TENSORRT: "TensorRT"}

# ONNX Runtime would report to its makers, from a thread that also keeps a forked child from ending.
# It reads this as it starts, which the user's next import may make it do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# ONNX Runtime refuses options on which a library was registered twice.
_registered: weakref.WeakSet[onnxruntime.SessionOptions] = weakref.WeakSet()


def session_options(threads: int | None = None, **attributes: Any) -> Any:
    """ONNX Runtime's `SessionOptions`, with those attributes set."""
    options = require("onnxruntime").SessionOptions()
    for name, value in {"intra_op_num_threads": threads or 0, **attributes}.items():
        setattr(options, name, value)
    return options


def why_no_cuda() -> str | None:
    """What keeps ONNX Runtime's CUDA provider from being used here, if anything."""
    if CUDA not in require("onnxruntime").get_available_providers():
        return "this ONNX Runtime has no CUDA provider (install roideploy with the 'gpu' extra)"
    if not cuda_devices():
        return NO_DEVICE
    return why_onnxruntime_fails() or why_a_library_is_missing()


def default_providers(model: Model) -> list[Provider]:
    has_provider = CUDA in require("onnxruntime").get_available_providers()
    if not (has_provider and cuda_devices()) or is_int8_for_cpu(outline(model).graph):
        return [CPU]
    if reason := why_no_cuda() or why_kernels_fail():
        warnings.warn(f"CUDA is not used: {reason}", RuntimeWarning, stacklevel=3)
        return [CPU]
    return [CUDA, CPU]


def with_options(
    providers: Sequence[Provider], provider_options: Sequence[dict[str, Any]] | None = None
) -> list[tuple[str, dict[str, Any]]]:
    """Each name with a copy of its options, in whichever of the two ways they were given."""
    if not provider_options:
        return [(p, {}) if isinstance(p, str) else (p[0], dict(p[1])) for p in providers]
    names = [provider for provider in providers if isinstance(provider, str)]
    if not len(names) == len(providers) == len(provider_options):
        raise ValueError("with provider_options, providers must be as many plain names")
    return list(zip(names, map(dict, provider_options), strict=True))


def _report_unused(name: str, reason: str, is_last: bool) -> None:
    """A list of providers is an order of preference, so it is an error only if nothing is left."""
    if is_last:
        raise RuntimeError(f"{_SHORT_NAMES[name]} was asked for, but {reason}")
    warnings.warn(f"{_SHORT_NAMES[name]} is not used: {reason}", RuntimeWarning, stacklevel=3)


def configure(name: str, options: dict[str, Any], tf32: bool) -> str | None:
    """Completes a provider's options. Returns what keeps it from being used here, if anything."""
    if name == CUDA:
        if not tf32:
            options["use_tf32"] = "0"
        return why_no_cuda()
    if name == TENSORRT:
        if not tf32:
            raise ValueError(
                "ONNX Runtime's TensorRT provider has no switch for TF32: "
                "set NVIDIA_TF32_OVERRIDE=0 in the environment instead"
            )
        if major := tensorrt_provider.linked_major():
            options |= tensorrt_provider.plugin_options(major) | options
            return tensorrt_provider.load_tensorrt(major) or why_no_cuda()
    return None


@functools.cache
def _interruptible_session() -> Any:
    library = ctypes.CDLL(ort_library_path())
    base = require("onnxruntime").InferenceSession

    def watched(run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        def watched_run(*arguments: Any, **keywords: Any) -> Any:
            interrupts.watch(library)
            try:
                return run(*arguments, **keywords)
            finally:
                interrupts.watch(library, enabled=False)  # other sessions would not raise it
                interrupts.raise_pending()

        return watched_run

    class InferenceSession(base):  # type: ignore[misc, valid-type]
        """ONNX Runtime's, but Ctrl-C stops it inside our nodes."""

        run = watched(base.run)
        run_with_iobinding = watched(base.run_with_iobinding)
        run_with_ort_values = watched(base.run_with_ort_values)

    return InferenceSession


def session(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    sess_options: onnxruntime.SessionOptions | None = None,
    providers: Sequence[Provider] | None = None,
    *,
    tf32: bool = True,
    **kwargs: Any,
) -> onnxruntime.InferenceSession:
    """Opens an ONNX Runtime session that can run roideploy's nodes.

    It takes the arguments of `onnxruntime.InferenceSession`. Use it for any exported model whose
    tensors you prepare yourself, and `Detector` to run a whole detector on photos.

    Args:
        model: The path of an ONNX file, its bytes, or a loaded model.
        sess_options: ONNX Runtime's options. roideploy's library is registered on this object.
        providers (Sequence[str | tuple[str, dict]] | None): ONNX Runtime's execution providers in
            order of preference, each as a name or as a name with its options. The default is CUDA
            where that can be used, and else the CPU, where an int8 file for a CPU always stays. If
            CUDA or TensorRT is asked for and cannot be used, a warning says why and the next
            provider takes over.
        tf32: Whether the CUDA provider may multiply float32 as TF32, which keeps 10 bits of each
            factor's fraction. False is slower and closer to a CPU's results.
        **kwargs: Further keywords for `InferenceSession`, such as `provider_options`.

    Returns:
        The session. On a CPU, Ctrl-C stops its `run` even inside one of roideploy's nodes.

    Raises:
        FileNotFoundError: There is no such file.
        ModuleNotFoundError: ONNX Runtime is not installed. The `cpu` and `gpu` extras bring it.
        RuntimeError: CUDA or TensorRT cannot be used, and no other provider was given.
        ValueError: `tf32=False` was given with the TensorRT provider, which has no such switch.

    Examples:
        >>> import numpy as np, roideploy
        >>> session = roideploy.session("pool.onnx")
        >>> features, rois = np.ones((1, 8, 32, 32), np.float32), np.float32([[0, 4, 4, 90, 70]])
        >>> (pooled,) = session.run(None, {"input": features, "rois": rois})
        >>> pooled.shape
        (1, 8, 7, 7)
    """
    ort = require("onnxruntime")
    if isinstance(model, str | os.PathLike):
        model = os.fspath(model)
        if not os.path.isfile(model):
            raise FileNotFoundError(f"there is no model file {model}")
    elif not isinstance(model, bytes):
        model = model.SerializeToString()
    options = session_options() if sess_options is None else sess_options
    if options not in _registered:
        options.register_custom_ops_library(ort_library_path())
        _registered.add(options)

    asked = with_options(
        providers or default_providers(model), kwargs.pop("provider_options", None)
    )
    usable: list[tuple[str, dict[str, Any]]] = []
    for place, (name, settings) in enumerate(asked, 1):
        if reason := configure(name, settings, tf32):
            _report_unused(name, reason, is_last=not usable and place == len(asked))
        else:
            usable.append((name, settings))
    if _SHORT_NAMES.keys() & dict(usable) and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # finds the CUDA and cuDNN that pip installed
    opened = _interruptible_session()(model, options, usable, **kwargs)

    if (cuda := dict(usable).get(CUDA)) is None:
        return opened
    if CUDA not in opened.get_providers():
        _report_unused(CUDA, "ONNX Runtime could not start it; its log says why", len(usable) == 1)
    elif not native.info().cuda_architectures:
        message = "roideploy was built without nvcc, so its own nodes run on the CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    elif reason := why_kernels_fail(int(cuda.get("device_id", 0))):
        warnings.warn(f"roideploy's nodes will fail: {reason}", RuntimeWarning, stacklevel=2)
    return opened
