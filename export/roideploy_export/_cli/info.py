"""Show what a file or an engine holds, or what can be used on this machine."""

import argparse
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from roideploy_export._io.text import say

if TYPE_CHECKING:
    from roideploy._detector.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="an ONNX file or an engine (default: this machine)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def _cuda_rows(facts: dict[str, Any]) -> dict[str, str]:
    cuda, provider = facts["cuda"], facts["onnxruntime_tensorrt"]
    devices = zip(facts["cuda_devices"], cuda["compute_capabilities"], strict=True)
    needs = f", which needs driver {cuda['least_driver']} or later" if cuda["least_driver"] else ""
    return {
        "CUDA kernels": ", ".join(facts["cuda_architectures"]) or "not built",
        "  built with": cuda["release"] and f"CUDA {cuda['release']}{needs}",
        "  cannot run": cuda["fault"],
        "CUDA driver": f"runs CUDA {cuda['driver_runs']}" if cuda["driver_runs"] else "none",
        "CUDA devices": ", ".join(f"{name} (sm_{number})" for name, number in devices) or "none",
        "ONNX Runtime on CUDA": facts["onnxruntime_cuda"]["reason"] or "usable",
        "  on TensorRT": provider and (provider["fault"] or f"finds TensorRT {provider['links']}"),
    }


def _machine_rows(facts: dict[str, Any]) -> dict[str, str]:
    trt = facts["tensorrt"]
    return {
        "roideploy": facts["version"],
        "operators": ", ".join(facts["operators"]),
        "CPU kernels": f"{facts['cpu_isa']} (this CPU runs {', '.join(facts['cpu_isas'])})",
        **_cuda_rows(facts),
        "C library": facts["library"],
        "ONNX Runtime library": facts["ort_library"],
        "TensorRT": f"{trt['package']} {trt['version']}" if trt["package"] else "not installed",
        "  but": trt["fault"] or trt["limit"],
        "TensorRT plugins": trt["plugins"] or "not in use",
        **{
            f"  for {major}, {way}": path
            for major, ways in trt["libraries"].items()
            for way, path in ways.items()
        },
        **{name: version or "not installed" for name, version in facts["packages"].items()},
    }


def _selection(rules: dict[str, Any]) -> str:
    least = rules["score_threshold"]
    scores = f", with a score above {least:g}" if least else ""
    levels = f", of {rules['each_level']} on each level" if "each_level" in rules else ""
    overlap = rules["nms_threshold"]
    suppression = f", after NMS at IoU {overlap:g}" if overlap < 1 else ", with no NMS"
    if decay := rules.get("soft_nms"):
        by = f"sigma {decay['sigma']:g}" if decay["method"] == "gaussian" else f"IoU {overlap:g}"
        suppression = f", which {decay['method']} soft NMS at {by} then lowers"
    return f"up to {rules['most']}{levels}{scores}{suppression}"


def _tuning_rows(tuning: dict[str, Any]) -> Iterator[tuple[str, str]]:
    costs = f"from {tuning['original_cost']:.4g} to {tuning['cost']:.4g} {tuning['unit']}"
    yield "tuned for", f"{tuning['target']}, {costs} a photo"
    yield from (("  change", change) for change in tuning["changes"] or ["none"])
    for loss in tuning["losses"]:
        figure = f"{loss['loss']:.4f} ± {loss['error']:.4f} of {loss['name']}"
        yield "  loss", f"{figure}, on {tuning['checked_on']} other photos"


def _provenance_rows(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name in ("proposals", "detections"):
        if name in facts:
            yield name, _selection(facts[name])
    weights, check = facts["weights"], facts["check"]
    yield "source", " ".join([facts["source"], *facts["changes"]])
    yield "weights", weights.get("file") or weights.get("kind") or "as the model held them"
    yield "  key", weights.get("key")
    yield "  file's SHA-256", weights.get("file_sha256")
    yield "  tensors' SHA-256", weights["tensors_sha256"]
    yield "exported by", ", ".join(f"{name} {number}" for name, number in facts["versions"].items())
    yield "  with", ", ".join([f"the {facts['exporter']} exporter", *facts["options"]])
    if check is None:
        yield "export's check", "skipped"
    else:
        largest = "" if check["difference"] is None else f", off by up to {check['difference']:.3g}"
        yield "export's check", f"passed, with a tolerance of {check['tolerance']:g}{largest}"
        yield from (("  compared", f"{name}: {text}") for name, text in check["compared"].items())
    yield "changed later by", ", ".join(facts.get("later_steps", ()))
    if tuning := facts.get("tuning"):
        yield from _tuning_rows(tuning)
        if "quantize" in facts["later_steps"]:
            yield "  but", "that was before quantize, whose file runs in ONNX Runtime"


def _model_rows(facts: dict[str, Any], settings: "Settings | None") -> Iterator[tuple[str, str]]:
    from roideploy._runtime.tensorrt.plan import spell_capabilities
    from roideploy_export._commands.model_info import describe_settings

    yield "kind", facts["kind"]
    yield "compute capability", spell_capabilities(facts.get("compute_capabilities", ()))
    for end in ("input", "output"):
        yield from ((end, f"{name}: {text}") for name, text in facts[f"{end}s"].items())
    yield "roideploy's nodes", ", ".join(f"{n} {op}" for op, n in facts.get("nodes", {}).items())
    if settings:
        graph = "end to end" if settings.end_to_end else "a plain graph"
        yield "detector", f"by the rules of {settings.framework}, {graph}"
        yield "greatest batch", str(settings.max_batch or "")
        yield from describe_settings(settings).items()
    if facts["provenance"] is None:
        yield "source", "not recorded"
    else:
        yield from _provenance_rows(facts["provenance"])


def run(arguments: argparse.Namespace) -> None:
    rows: Iterable[tuple[str, str]]
    if arguments.model is None:
        from roideploy_export._commands.info import gather_facts

        facts = gather_facts()
        rows = _machine_rows(facts).items()
    else:
        from roideploy_export._commands.model_info import model_facts

        facts, settings = model_facts(arguments.model)
        rows = _model_rows(facts, settings)
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        say(*(f"{label:<22}{text}" for label, text in rows if text))
