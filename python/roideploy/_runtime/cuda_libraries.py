"""Which release of CUDA the installed runtimes were built for, and what they then need."""

import contextlib
import importlib.metadata
import re

from roideploy._core.cuda_build import why_driver_is_too_old
from roideploy._core.extras import require
from roideploy._core.platform import load_nvidia_library


def _wheels() -> dict[str, int]:
    """NVIDIA's that are installed, each with its major version."""
    named = (
        (str(found.name).replace("_", "-"), found) for found in importlib.metadata.distributions()
    )
    return {
        name: int(found.version.partition(".")[0])
        for name, found in named
        if name.startswith(("nvidia-cu", "tensorrt"))
    }


def why_tensorrt_fails(package: str) -> str | None:
    """It must be asked first, since TensorRT may crash on a driver that is too old.

    A TensorRT that pip did not install, such as JetPack's, came with its driver.
    """
    name = package.replace("_", "-")
    matches = (re.fullmatch(rf"{name}-cu(\d+)(-libs)?", wheel) for wheel in _wheels())
    release = min((int(found[1]) for found in matches if found), default=None)
    return why_driver_is_too_old(package, release, f"install {name}-cu12 in its place")


def onnxruntime_release() -> int | None:
    version = getattr(require("onnxruntime"), "cuda_version", None)
    return int(version.partition(".")[0]) if version else None


def why_onnxruntime_fails() -> str | None:
    otherwise = "install an onnxruntime-gpu for CUDA 12, such as 1.23.2"
    return why_driver_is_too_old("onnxruntime-gpu", onnxruntime_release(), otherwise)


def _can_load(name: str, *majors: int) -> bool:
    for major in majors:
        with contextlib.suppress(OSError):
            return bool(load_nvidia_library(name, major))
    return False


def why_a_library_is_missing() -> str | None:
    """Of those that ONNX Runtime's CUDA provider needs, and that pip or the system may have.

    cuDNN's wheels for CUDA 12 and 13 hold the same files, so no extra of roideploy's names either.
    PyTorch brings one of them, and each brings the cuBLAS of its own release.
    """
    release, wheels = onnxruntime_release(), _wheels()
    if release is None:
        return None
    has_cudnn = any(name.startswith("nvidia-cudnn-cu") for name in wheels)
    if not (has_cudnn or _can_load("cudnn", 9, 8)):
        return f"cuDNN is not installed (pip install nvidia-cudnn-cu{release})"
    cublas = f"nvidia-cublas-cu{release}" if release < 13 else "nvidia-cublas"
    if not (wheels.get(cublas) == release or _can_load("cublas", release)):
        return f"CUDA {release}'s cuBLAS is not installed (pip install '{cublas}=={release}.*')"
    return None
