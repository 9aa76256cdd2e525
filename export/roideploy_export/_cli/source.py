"""The options that build a PyTorch model, which `export` and `eval` share."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from roideploy_export._cli import options

if TYPE_CHECKING:
    from roideploy_export._commands.export_sources import Source


def _size(text: str) -> tuple[int, ...]:
    sides = options.shape(text)
    if len(sides) != 2 or 0 in sides:
        raise argparse.ArgumentTypeError(f"{text!r} is not a height and a width, such as 640x960")
    return sides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a PyTorch model").add_argument
    add(
        "--weights",
        metavar="FILE",
        help="a state dict, a checkpoint, a .pkl or safetensors; or a name such as DEFAULT",
    )
    add("--weights-key", metavar="KEY", help="which of a checkpoint's sets of weights, such as ema")
    add("--classes", metavar="FILE", help="the class names, one a line")
    add(
        "--norm-eps",
        type=options.amount,
        metavar="EPS",
        help="of a checkpoint's frozen batch norm: 0 if training began from COCO_V1",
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


def flags_given(arguments: argparse.Namespace) -> list[str]:
    """But for --classes, which means something for a file too."""
    parser = argparse.ArgumentParser(add_help=False)
    add_arguments(parser)
    return [
        action.option_strings[0]
        for action in parser._actions
        if action.dest != "classes" and getattr(arguments, action.dest) != action.default
    ]


def files_read(arguments: argparse.Namespace, spec: str) -> list[str | None]:
    named = [part for name in (spec, *arguments.imports) for part in name.split(":")]
    return [*named, arguments.weights, arguments.classes, arguments.config]


def load(arguments: argparse.Namespace, spec: str, examples: Sequence[str] = ()) -> "Source":
    from roideploy_export._commands.export_sources import load_source
    from roideploy_export._detectors.adapters import Limits

    if arguments.fixed_size and (arguments.min_size or arguments.max_size):
        raise ValueError("give --fixed-size, or --min-size and --max-size, but not both")
    return load_source(
        spec,
        weights=arguments.weights,
        weights_key=arguments.weights_key,
        examples=examples,
        classes=arguments.classes,
        norm_eps=arguments.norm_eps,
        settings=arguments.settings,
        imports=arguments.imports,
        config=arguments.config,
        limits=Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)}),
    )
