"""Show what was built, and what can be used on this machine."""

import argparse
import json
from typing import Any

_PACKAGES = ("torch", "torchvision", "onnx", "onnxruntime", "onnxruntime-gpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _gather() -> dict[str, Any]:
    import contextlib
    import dataclasses
    import importlib.metadata

    from roideploy import _libraries, _native

    packages: dict[str, str | None] = dict.fromkeys(_PACKAGES)
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    return {
        **dataclasses.asdict(_native.info()),
        "operators": list(_native.operators()),
        "library": _libraries.library_path("roideploy"),
        "ort_library": _libraries.ort_library_path(),
        "packages": packages,
    }


def run(arguments: argparse.Namespace) -> None:
    facts = _gather()
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    rows = {
        "roideploy": facts["version"],
        "operators": ", ".join(facts["operators"]),
        "CPU kernels": f"{facts['cpu_isa']} (this CPU runs {', '.join(facts['cpu_isas'])})",
        "C library": facts["library"],
        "ONNX Runtime library": facts["ort_library"],
        **{name: version or "not installed" for name, version in facts["packages"].items()},
    }
    for label, text in rows.items():
        print(f"{label:<22}{text}")
