"""Show what was built, and what can be used on this machine."""

import argparse
import json
from typing import Any

_PACKAGES = ("torch", "torchvision", "onnx", "onnxruntime", "onnxruntime-gpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _tensorrt_facts() -> dict[str, Any]:
    import importlib

    from roideploy import _tensorrt

    libraries = {
        str(major): {
            "dynamic": str(path),
            "static": str(_tensorrt.plugin_library(major, static=True)),
        }
        for major in range(10, 20)
        if (path := _tensorrt.plugin_library(major))
    }
    facts = {
        "package": _tensorrt.installed(),
        "version": None,
        "plugins": None,
        "libraries": libraries,
    }
    if package := _tensorrt.installed():
        try:
            version = importlib.import_module(package).__version__
        except (ImportError, OSError) as error:
            return facts | {"version": f"(it fails to load: {error})"}
        built = str(_tensorrt.major_version(package, version)) in libraries
        facts |= {"version": version, "plugins": "c++" if built else "python"}
    return facts


def _gather() -> dict[str, Any]:
    import contextlib
    import dataclasses
    import importlib.metadata

    from roideploy import _device, _libraries, _native, _session

    packages: dict[str, str | None] = dict.fromkeys(_PACKAGES)
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    try:
        obstacle = _session.why_no_cuda()
    except ImportError as error:
        obstacle = str(error)
    return {
        **dataclasses.asdict(_native.info()),
        "cuda_devices": list(_device.cuda_devices()),
        "onnxruntime_cuda": {"usable": obstacle is None, "reason": obstacle},
        "operators": list(_native.operators()),
        "library": _libraries.library_path("roideploy"),
        "ort_library": _libraries.ort_library_path(),
        "tensorrt": _tensorrt_facts(),
        "packages": packages,
    }


def run(arguments: argparse.Namespace) -> None:
    facts = _gather()
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    trt = facts["tensorrt"]
    rows = {
        "roideploy": facts["version"],
        "operators": ", ".join(facts["operators"]),
        "CPU kernels": f"{facts['cpu_isa']} (this CPU runs {', '.join(facts['cpu_isas'])})",
        "CUDA kernels": ", ".join(facts["cuda_architectures"]) or "not built",
        "CUDA devices": ", ".join(facts["cuda_devices"]) or "none",
        "ONNX Runtime on CUDA": facts["onnxruntime_cuda"]["reason"] or "usable",
        "C library": facts["library"],
        "ONNX Runtime library": facts["ort_library"],
        "TensorRT": f"{trt['package']} {trt['version']}" if trt["package"] else "not installed",
        "TensorRT plugins": trt["plugins"] or "not in use",
        **{
            f"  for {major}, {way}": path
            for major, ways in trt["libraries"].items()
            for way, path in ways.items()
        },
        **{name: version or "not installed" for name, version in facts["packages"].items()},
    }
    for label, text in rows.items():
        print(f"{label:<22}{text}")
