"""Build a TensorRT engine from an ONNX file."""

import argparse
import re
from typing import Any

from roideploy_export._cli import options
from roideploy_export._io.text import say


def _range(text: str) -> tuple[str, list[tuple[int, ...]]]:
    name, _, shapes = text.rpartition(":")
    if not name:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an input and its shapes, such as rois:1x5,300x5,1000x5"
        )
    return name, [options.shape(shape) for shape in shapes.split(",")]


def _capability(text: str) -> int:
    if not re.fullmatch(r"\d{1,2}\.?\d", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a compute capability such as 7.5")
    return int(text.replace(".", ""))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="IN.onnx", help="the ONNX file to build")
    add("-o", "--output", required=True, metavar="OUT.engine", help="the file to write")
    add(
        "--shape",
        type=_range,
        action="append",
        default=[],
        metavar="INPUT:SHAPES",
        help="a dynamic input's least, usual and greatest shape, as in rois:1x5,300x5,1000x5",
    )
    add("--max-batch", type=options.count, metavar="N", help="for a detector (default: 1)")
    add("--timing-cache", metavar="FILE", help="default: one in the user's cache folder")
    add("--plugins", choices=("c++", "python"), help="default: the C++ ones, if they were built")
    add("--no-tf32", action="store_true", help="multiply float32 with all its bits")
    add(
        "--compute-capability",
        type=_capability,
        action="append",
        metavar="CC",
        help="a kind of GPU that TensorRT-RTX builds for, such as 7.5; may be repeated "
        "(default: 8.0 and later, or 7.5 if this machine's GPU is one)",
    )


def run(arguments: argparse.Namespace) -> None:
    from roideploy._runtime.tensorrt.plan import spell_capabilities
    from roideploy_export._io.table import progress_bars
    from roideploy_export._targets.engine import build_engine

    with progress_bars() as bars:
        tasks: dict[str, Any] = {}

        def show(phase: str, done: int, steps: int) -> None:
            if phase not in tasks:
                tasks[phase] = bars.add_task(phase)
            bars.update(tasks[phase], completed=done, total=steps, visible=done < steps)

        bars.add_task("Building", total=None)
        report = build_engine(
            arguments.model,
            arguments.output,
            shapes=dict(arguments.shape),
            max_batch=arguments.max_batch,
            timing_cache=arguments.timing_cache,
            plugins=arguments.plugins,
            tf32=not arguments.no_tf32,
            compute_capabilities=arguments.compute_capability,
            progress=show,
        )
    say(f"Wrote {arguments.output}, for {report.tensorrt}")
    if report.compute_capabilities:
        say(f"  compute capability {spell_capabilities(report.compute_capabilities)}")
    for kind, values in (("input", report.inputs), ("output", report.outputs)):
        for name, (dtype, shape) in values.items():
            say(f"  {kind} {name}: {dtype} {shape}")
