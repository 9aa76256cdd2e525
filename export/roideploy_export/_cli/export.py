"""Export a PyTorch model to ONNX, and check the file against it."""

import argparse
import contextlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from roideploy_export._cli import errors, options, source
from roideploy_export._io.text import say

if TYPE_CHECKING:
    from roideploy_export._commands.export import Options, Report


def _dynamic(text: str) -> tuple[str, list[int]]:
    name, _, axes = text.rpartition(":")
    with contextlib.suppress(ValueError):
        if name:
            return name, [int(axis) for axis in axes.split(",")]
    raise argparse.ArgumentTypeError(f"{text!r} is not an input and its axes, such as image:0,2,3")


def add_source_and_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="for an R-CNN, torchvision:NAME, detectron2:CONFIG, mmdet:CONFIG or mmrotate:CONFIG, "
        "where CONFIG is a file or a name in the framework's zoo; or file.py:name or "
        "package.module:name, a callable that returns a module, or a module and example inputs",
    )
    add("-o", "--output", required=True, metavar="OUT.onnx", help="the file to write")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_and_output(parser)
    options.add_examples(
        parser,
        "an .npz file of inputs, named as forward's parameters; for a detector, photos",
    )
    parser.add_argument(
        "--dynamic",
        type=_dynamic,
        action="extend",
        nargs="+",
        default=[],
        metavar="INPUT:AXES",
        help="axes that may vary, such as rois:0 or image:0,2,3",
    )
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--exporter",
        choices=("dynamo", "torchscript"),
        default="dynamo",
        help="which of torch.onnx's two exporters traces the model (default: dynamo)",
    )
    add("--fp16", action="store_true", help="half precision, with boxes kept in float32")
    add("--portable", action="store_true", help="standard ONNX nodes alone, which need no library")
    add("--opset", type=options.count, default=18, help="of the standard nodes (default: 18)")
    options.add_tolerance(parser)
    add("--no-check", action="store_true", help="do not run the file against PyTorch")
    add(
        "--allow-fixed-branches",
        action="store_true",
        help="export although the trace fixes a branch whose other side the check cannot reach",
    )
    add = parser.add_argument_group("for detectors").add_argument
    add(
        "--trim",
        action="store_true",
        help="skip the heads' padding rows on CUDA too, as a CPU always does; TensorRT refuses it",
    )
    add(
        "--end-to-end",
        action="store_true",
        help="the graph takes uint8 photos of any size, and gives results in their pixels",
    )
    add(
        "--allow-overrides",
        action="store_true",
        help="export a detector whose subclass or hook replaces logic that the file has its own of",
    )
    source.add_arguments(parser)


def options_of(arguments: argparse.Namespace) -> "Options":
    from roideploy_export._commands.export import Options

    dynamic: dict[str, list[int]] = {}
    for name, axes in arguments.dynamic:
        dynamic.setdefault(name, []).extend(axes)
    return Options(
        exporter=arguments.exporter,
        dynamic=dynamic,
        fp16=arguments.fp16,
        opset=arguments.opset,
        trim=arguments.trim,
        end_to_end=arguments.end_to_end,
        portable=arguments.portable,
        check=not arguments.no_check,
        tolerance=arguments.tolerance,
        allow_overrides=arguments.allow_overrides,
        allow_fixed_branches=arguments.allow_fixed_branches,
    )


def expect_usable_outputs(arguments: argparse.Namespace, plot: Path | None = None) -> None:
    from roideploy_export._io import files

    inputs = [*source.files_read(arguments, arguments.model), *arguments.example]
    files.expect_distinct_model(arguments.output, *inputs)
    files.expect_writable(arguments.output)
    if plot:
        files.expect_distinct(plot, *inputs)


def _export(arguments: argparse.Namespace, progress: Callable[[str], None]) -> "Report":
    progress("building the model")
    from roideploy_export._commands.export import export_source
    from roideploy_export._commands.sources import example_for
    from roideploy_export._detectors.wrappers import named_inside

    built, inputs = source.load(arguments, arguments.model)
    example, chosen = example_for(built, inputs, arguments.example), options_of(arguments)
    built.model = named_inside(built.model, chosen.dynamic or ())
    with contextlib.ExitStack() as stack:
        if not arguments.debug:  # a failing exporter prints whole graphs
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        return export_source(built, example, arguments.output, chosen, progress)


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._io.table import showing_steps

    expect_usable_outputs(arguments)
    with showing_steps() as progress:
        report = _export(arguments, progress)

    say(f"Wrote {arguments.output}")
    for kind, values in (("input", report.inputs), ("output", report.outputs)):
        for name, text in values.items():
            say(f"  {kind} {name}: {text}")
    for name, text in report.settings.items():
        say(f"  {name}: {text}")
    mapped = ", ".join(f"{n} {op}" for op, n in report.nodes.items())
    form = ", as standard ones" if arguments.portable else ""
    say(f"  mapped nodes{form}: {mapped or 'none'}")
    for cause, count in report.float32_nodes.items():
        say(f"  nodes kept in float32 for {cause}: {count}")
    for name, counts in report.checked.items():
        say(f"  checked {name}: {counts}")
    if report.difference is not None:
        say(f"  largest difference from PyTorch: {report.difference:.3g}")
    if not report.nodes:
        errors.warn("the model has no RoI operator that roideploy maps")
