"""The options that build a PyTorch model, which `export` and `eval` share."""

import argparse
import dataclasses
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from roideploy_export._cli import options
from roideploy_export._io.text import split_at_colons

if TYPE_CHECKING:
    from roideploy_export._commands.sources import Source


def _size(text: str) -> tuple[int, ...]:
    sides = options.shape(text)
    if len(sides) != 2 or 0 in sides:
        raise argparse.ArgumentTypeError(f"{text!r} is not a height and a width, such as 640x960")
    return sides


def _numbers(text: str) -> list[float]:
    try:
        return [float(Fraction(number)) for number in text.strip("[]()").split(",")]
    except (ValueError, ArithmeticError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of numbers, such as 0.485,0.456,0.406 or 1/255"
        ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a PyTorch model").add_argument
    add(
        "--weights",
        metavar="FILE",
        help="a state dict, a checkpoint, a .pkl or safetensors; or a name such as DEFAULT",
    )
    add("--weights-key", metavar="KEY", help="which of a checkpoint's sets of weights, such as ema")
    add("--random-weights", action="store_true", help="go on with no trained weights, for a trial")
    add(
        "--allow-unused-weights",
        action="store_true",
        help="leave out the checkpoint's layers that the model lacks, such as those of a loss",
    )
    add("--classes", metavar="FILE", help="the class names, one a line")
    add(
        "--opts",
        "--cfg-options",
        dest="settings",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="changes to the configuration, or arguments of torchvision's builder; "
        "they may also stand last with no flag",
    )
    add(
        "--allow-unused-keys",
        action="store_true",
        help="go on although nothing reads a KEY=VALUE, or a key of the configuration",
    )
    add = parser.add_argument_group("for torchvision").add_argument
    add(
        "--norm-eps",
        type=options.amount,
        metavar="EPS",
        help="of frozen batch norm: 0 if training began from DEFAULT or COCO_V1, else 1e-5",
    )
    add(
        "--input-mean",
        type=_numbers,
        metavar="R,G,B",
        help="what your own code subtracts from pixels of 0 to 1, before the model gets them",
    )
    add("--input-std", type=_numbers, metavar="R,G,B", help="what it then divides them by")
    add = parser.add_argument_group("for detectron2, mmdetection and mmrotate").add_argument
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
    options.add_exif(add)
    add(
        "--samples",
        choices=("uint8", "uint16", "float32"),
        help="the type of the images that it was trained on; deeper ones are taken as they are",
    )
    add(
        "--min-size", type=options.count, metavar="PIXELS", help="of a resized image's shorter side"
    )
    add("--max-size", type=options.count, metavar="PIXELS", help="the limit on its longer side")
    add("--fixed-size", type=_size, metavar="HxW", help="resize every image to this instead")
    add("--score-threshold", type=options.share, metavar="SCORE", help="that detections must pass")
    add("--nms-threshold", type=options.share, metavar="IOU", help="between detections")
    add(
        "--nms-across-classes",
        action="store_true",
        help="a detection also suppresses those of other classes",
    )
    add("--proposals", type=options.count, metavar="N", help="how many reach the box head")
    add("--detections", type=options.count, metavar="N", help="the most for an image")
    add(
        "--outputs",
        type=lambda text: [name.strip() for name in text.split(",")],
        action="extend",
        default=[],
        metavar="NAMES",
        help="what each detection also gets: class_scores, embeddings, or both with a comma",
    )
    add(
        "--given-boxes",
        action="store_true",
        help="take the caller's boxes in place of the proposal network, and give a row for each",
    )


def flags_given(arguments: argparse.Namespace) -> list[str]:
    """But for --classes and --exif, which mean something for a file too."""
    parser = argparse.ArgumentParser(add_help=False)
    add_arguments(parser)
    return [
        action.option_strings[0]
        for action in parser._actions
        if action.dest not in ("classes", "exif")
        and getattr(arguments, action.dest) != action.default
    ]


def files_read(arguments: argparse.Namespace, spec: str) -> list[str | None]:
    named = [part for name in (spec, *arguments.imports) for part in split_at_colons(name)]
    return [*named, arguments.weights, arguments.classes, arguments.config]


def load(arguments: argparse.Namespace, spec: str) -> tuple["Source", Any]:
    """Also the example inputs that the user's function gives, or None."""
    from roideploy_export._commands.sources import load_source
    from roideploy_export._torch.request import Limits, Request

    if arguments.fixed_size and (arguments.min_size or arguments.max_size):
        raise ValueError("give --fixed-size, or --min-size and --max-size, but not both")
    request = Request(
        weights=arguments.weights,
        weights_key=arguments.weights_key,
        random_weights=arguments.random_weights,
        allow_unused_weights=arguments.allow_unused_weights,
        allow_unused_keys=arguments.allow_unused_keys,
        norm_eps=arguments.norm_eps,
        settings=arguments.settings,
        class_names=options.class_names(arguments),
        input_mean=arguments.input_mean,
        input_std=arguments.input_std,
        exif=arguments.exif,
        samples=arguments.samples,
        limits=Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)}),
        outputs=arguments.outputs,
        given_boxes=arguments.given_boxes,
        nms_across_classes=arguments.nms_across_classes,
    )
    return load_source(spec, request, arguments.imports, arguments.config)
