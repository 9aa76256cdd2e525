"""Export a PyTorch model to ONNX, and check the file against it."""

import argparse
import contextlib
import dataclasses
import io

from roideploy_export._cli import errors, options
from roideploy_export._io.text import say


def _dynamic(text: str) -> tuple[str, list[int]]:
    name, _, axes = text.rpartition(":")
    with contextlib.suppress(ValueError):
        if name:
            return name, [int(axis) for axis in axes.split(",")]
    raise argparse.ArgumentTypeError(f"{text!r} is not an input and its axes, such as image:0,2,3")


def _size(text: str) -> tuple[int, ...]:
    sides = options.shape(text)
    if len(sides) != 2 or 0 in sides:
        raise argparse.ArgumentTypeError(f"{text!r} is not a height and a width, such as 640x960")
    return sides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="for an R-CNN, torchvision:NAME, detectron2:CONFIG, mmdet:CONFIG or mmrotate:CONFIG, "
        "where CONFIG is a file or a name in the framework's zoo; or file.py:name or "
        "package.module:name, a callable that returns a module, or a module and example inputs",
    )
    add("-o", "--output", required=True, metavar="OUT.onnx")
    add(
        "--weights",
        metavar="FILE",
        help="a state dict, a checkpoint, a .pkl or safetensors; or a name such as DEFAULT",
    )
    add("--weights-key", metavar="KEY", help="which of a checkpoint's sets of weights, such as ema")
    options.add_examples(
        parser,
        "an .npz file of inputs, named as forward's parameters; for a detector, photos",
    )
    add(
        "--dynamic",
        type=_dynamic,
        action="extend",
        nargs="+",
        default=[],
        metavar="INPUT:AXES",
        help="axes that may vary, such as rois:0 or image:0,2,3",
    )
    add("--exporter", choices=("dynamo", "torchscript"), default="dynamo")
    add("--fp16", action="store_true", help="half precision, with boxes kept in float32")
    add("--portable", action="store_true", help="standard ONNX nodes alone, which need no library")
    add("--opset", type=options.count, default=18, help="of the standard nodes (default: 18)")
    options.add_tolerance(parser)
    add("--no-check", action="store_true", help="do not run the file against PyTorch")
    add = parser.add_argument_group("for detectors").add_argument
    add(
        "--trim",
        action="store_true",
        help="skip the heads' padding rows: faster on a CPU, but for ONNX Runtime only",
    )
    add(
        "--end-to-end",
        action="store_true",
        help="the graph takes uint8 photos of any size, and gives results in their pixels",
    )
    add("--classes", metavar="FILE", help="the class names, one a line")
    add(
        "--norm-eps",
        type=options.amount,
        metavar="EPS",
        help="of a checkpoint's frozen batch norm: 0 if training began from COCO_V1",
    )
    add(
        "--allow-overrides",
        action="store_true",
        help="export a detector whose subclass or hook replaces logic that the file has its own of",
    )
    add = parser.add_argument_group("for detectron2, mmdetection and mmrotate").add_argument
    add(
        "--opts",
        "--cfg-options",
        dest="settings",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="changes to the configuration, which may also stand last with no flag",
    )
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE[:FUNCTION]",
        help="a Python file or module that registers your own backbones or heads, "
        "and the function in it that adds their keys to detectron2's configuration",
    )
    add("--config", metavar="FILE", help="the configuration of a model from file.py:name")
    add = parser.add_argument_group("a detector's settings (default: the model's own)").add_argument
    add(
        "--min-size", type=options.count, metavar="PIXELS", help="of a resized image's shorter side"
    )
    add("--max-size", type=options.count, metavar="PIXELS", help="the limit on its longer side")
    add("--fixed-size", type=_size, metavar="HxW", help="resize every image to this instead")
    add("--score-threshold", type=options.share, metavar="SCORE", help="that detections must pass")
    add("--nms-threshold", type=options.share, metavar="IOU", help="between detections")
    add("--proposals", type=options.count, metavar="N", help="how many reach the box head")
    add("--detections", type=options.count, metavar="N", help="the most for an image")


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.export import export
    from roideploy_export._commands.export_sources import load_source
    from roideploy_export._detectors.adapters import Limits
    from roideploy_export._io.files import expect_distinct

    if arguments.fixed_size and (arguments.min_size or arguments.max_size):
        raise ValueError("give --fixed-size, or --min-size and --max-size, but not both")
    named = [part for name in (arguments.model, *arguments.imports) for part in name.split(":")]
    inputs = (arguments.weights, arguments.classes, arguments.config, *arguments.example)
    for written in (arguments.output, f"{arguments.output}.data"):
        expect_distinct(written, *named, *inputs)
    source = load_source(
        arguments.model,
        weights=arguments.weights,
        weights_key=arguments.weights_key,
        examples=arguments.example,
        classes=arguments.classes,
        norm_eps=arguments.norm_eps,
        settings=arguments.settings,
        imports=arguments.imports,
        config=arguments.config,
        limits=Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)}),
    )
    dynamic: dict[str, list[int]] = {}
    for name, axes in arguments.dynamic:
        dynamic.setdefault(name, []).extend(axes)

    with contextlib.ExitStack() as stack:
        if not arguments.debug:  # a failing exporter prints whole graphs
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        report = export(
            source.model,
            source.example,
            arguments.output,
            exporter=arguments.exporter,
            dynamic=dynamic,
            fp16=arguments.fp16,
            opset=arguments.opset,
            trim=arguments.trim,
            class_names=source.class_names,
            check=not arguments.no_check,
            tolerance=arguments.tolerance,
            allow_overrides=arguments.allow_overrides,
            config=source.config,
            end_to_end=arguments.end_to_end,
            portable=arguments.portable,
        )

    say(f"Wrote {arguments.output}")
    for kind, values in (("input", report.inputs), ("output", report.outputs)):
        for name, text in values.items():
            say(f"  {kind} {name}: {text}")
    mapped = ", ".join(f"{n} {op}" for op, n in report.nodes.items())
    form = ", as standard ones" if arguments.portable else ""
    say(f"  mapped nodes{form}: {mapped or 'none'}")
    for name, counts in report.checked.items():
        say(f"  checked {name}: {counts}")
    if report.difference is not None:
        say(f"  largest difference from PyTorch: {report.difference:.3g}")
    if not report.nodes:
        errors.warn("the model has no RoI operator that roideploy maps")
