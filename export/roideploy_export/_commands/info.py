"""Finds what was built, and what can be used on this machine."""

import contextlib
import dataclasses
import importlib
import importlib.metadata
from typing import Any

from roideploy._core import cuda_build, device, native
from roideploy._core.libraries import library_path, ort_library_path
from roideploy._runtime import session, tensorrt
from roideploy._runtime.cuda_libraries import why_tensorrt_fails
from roideploy._runtime.tensorrt import provider

_PACKAGES = ("torch", "torchvision", "onnx", "onnxruntime", "onnxruntime-gpu", "openvino")


def _tensorrt_facts() -> dict[str, Any]:
    libraries = {
        str(major): {
            "dynamic": str(path),
            "static": str(tensorrt.plugin_library(major, static=True)),
        }
        for major in range(10, 20)
        if (path := tensorrt.plugin_library(major))
    }
    facts = {
        "package": tensorrt.installed(),
        "version": None,
        "plugins": None,
        "limit": tensorrt.LEAN_LIMIT if tensorrt.installed() == tensorrt.LEAN else None,
        "fault": None,
        "libraries": libraries,
    }
    if package := tensorrt.installed():
        facts["fault"] = why_tensorrt_fails(package)
        try:
            version = importlib.import_module(package).__version__
        except (ImportError, OSError) as error:
            return facts | {"version": f"(it fails to load: {error})"}
        built = str(tensorrt.major_version(package, version)) in libraries
        facts |= {"version": version, "plugins": "c++" if built else "python"}
    return facts


def _cuda_facts() -> dict[str, Any]:
    driver, release = device.driver_cuda_version(), native.info().cuda_release
    faults = map(cuda_build.why_kernels_fail, range(len(device.cuda_devices())))
    return {
        "release": release,
        "least_driver": cuda_build.MIN_DRIVERS.get(release or 0),
        "driver_runs": driver and f"{driver[0]}.{driver[1]}",
        "compute_capabilities": list(device.compute_capabilities()),
        "fault": next(filter(None, faults), None),
    }


def _provider_facts() -> dict[str, Any] | None:
    """Of ONNX Runtime's TensorRT provider, if it has one."""
    with contextlib.suppress(ImportError):
        if major := provider.linked_major():
            return {"links": major, "fault": provider.load_tensorrt(major)}
    return None


def gather_facts() -> dict[str, Any]:
    packages: dict[str, str | None] = dict.fromkeys(_PACKAGES)
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    try:
        obstacle = session.why_no_cuda()
    except ImportError as error:
        obstacle = str(error)
    return {
        **dataclasses.asdict(native.info()),
        "cuda_devices": list(device.cuda_devices()),
        "cuda": _cuda_facts(),
        "onnxruntime_tensorrt": _provider_facts(),
        "onnxruntime_cuda": {"usable": obstacle is None, "reason": obstacle},
        "operators": list(native.all_operators()),
        "library": library_path("roideploy"),
        "ort_library": ort_library_path(),
        "tensorrt": _tensorrt_facts(),
        "packages": packages,
    }
