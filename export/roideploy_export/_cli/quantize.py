"""Write a model in int8, and measure what that loses."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from roideploy_export._cli import options
from roideploy_export._io.text import say

if TYPE_CHECKING:
    from roideploy_export._commands.quantize import Figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="IN.onnx", help="a model in float32")
    add("-o", "--output", required=True, metavar="OUT.onnx", help="the file to write")
    add(
        "--images",
        action="append",
        default=[],
        metavar="DIR",
        help="photos like those that the model will meet",
    )
    options.add_examples(parser, "for other models, an .npz file of inputs or a folder of them")
    add("--annotations", metavar="FILE", help="of those photos, in COCO's format, to measure AP")
    add("--classes", metavar="FILE", help="the class names in those annotations, one a line")
    options.add_shared_classes(parser)
    options.add_exif(add)
    add(
        "--target",
        choices=("cpu", "tensorrt"),
        default="cpu",
        help="ONNX Runtime on a CPU (the default), or `roideploy engine`",
    )
    add(
        "--keep-float",
        action="append",
        default=[],
        metavar="NAME",
        help="a part or a pattern of the names of layers that keep float32; may be repeated",
    )
    add(
        "--limit",
        type=options.count,
        default=200,
        metavar="N",
        help="the most examples that are used (default: 200)",
    )
    add(
        "--max-loss",
        type=options.share,
        metavar="LOSS",
        help="beyond which nothing is written (default: 0.02 or a tenth of AP; 0.15 of agreement)",
    )
    add("--no-check", action="store_true", help="do not measure the loss")
    options.add_threads(parser)


class _Printer:
    def quantized(self, layers: int, of_layers: int, examples: int) -> None:
        noun = "example" if examples == 1 else "examples"
        say(f"Calibrated {layers} of {of_layers} layers for int8, on {examples} {noun}")

    def checked(self, figures: Sequence["Figure"]) -> None:
        from roideploy_export._io.table import print_rows

        rows = [
            [f.name, *(f"{value:.4f}" for value in (f.original, f.int8, f.loss, f.max_loss))]
            for f in figures
        ]
        print_rows(["", "float32", "int8", "loss", "limit"], rows, numeric=True)


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.evaluate import Rules
    from roideploy_export._commands.quantize import Request, quantize
    from roideploy_export._io.class_names import read_class_names

    if not (examples := arguments.images + arguments.example):
        raise ValueError("int8 is calibrated on examples: give --images DIR, or --example FILE.npz")
    if arguments.annotations and len(arguments.images) != 1:
        raise ValueError("--annotations needs the one folder of its photos: give --images DIR")
    names = read_class_names(arguments.classes) if arguments.classes else None
    request = Request(
        arguments.model,
        arguments.output,
        examples,
        arguments.annotations,
        Rules(
            arguments.limit,
            skip_missing=True,
            shared_classes=arguments.shared_classes,
            class_names=names,
        ),
        for_cpu=arguments.target == "cpu",
        keep_float=arguments.keep_float,
        max_loss=arguments.max_loss,
        check=not arguments.no_check,
        threads=arguments.threads,
        exif=arguments.exif,
    )
    quantize(request, _Printer())
    say(f"Wrote {arguments.output}{', without measuring its loss' * arguments.no_check}")
