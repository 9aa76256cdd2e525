"""Write a model in int8, and measure what that loses."""

import argparse
from typing import TYPE_CHECKING

from roideploy_export._cli import options
from roideploy_export._io.text import counted, say, say_while_read

if TYPE_CHECKING:
    from roideploy_export._commands.quantize import QuantizeReport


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
    add(
        "--check-images",
        action="append",
        default=[],
        metavar="DIR",
        help="other photos or .npz files, to measure the loss on (default: half of the examples)",
    )
    options.add_annotations(parser, "for the photos of the check, which then measures AP")
    options.add_classes(parser)
    options.add_scoring(parser)
    options.add_exif(add)
    options.add_tiles(parser)
    options.add_target(parser, "ONNX Runtime on a CPU")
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
        help="the most examples for the calibration, and for the check (default: 200)",
    )
    add(
        "--max-loss",
        type=options.share,
        metavar="LOSS",
        help="the limit for each figure of the check (default: what stands for 0.02 of AP)",
    )
    add("--no-check", action="store_true", help="do not measure the loss")
    options.add_threads(parser)


def _print(report: "QuantizeReport") -> None:
    from roideploy_export._io.table import print_rows

    if report.kept_float:
        say("These layers keep float32:", *(f"  {name}" for name in report.kept_float))
    rows = [
        [f.name, *(f"{value:.4f}" for value in (f.original, f.int8, f.loss, f.max_loss))]
        for f in report.figures
    ]
    title = f"on {counted(report.checked_on, 'other example')}"
    print_rows([title, "float32", "int8", "loss", "limit"], rows, numeric=True)


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.quantize import quantize
    from roideploy_export._io.files import expect_distinct_model

    expect_distinct_model(arguments.output, arguments.classes)
    report = quantize(
        arguments.model,
        arguments.output,
        arguments.images + arguments.example,
        check_images=arguments.check_images,
        annotations=arguments.annotations,
        target=arguments.target,
        keep_float=arguments.keep_float,
        limit=arguments.limit,
        max_loss=arguments.max_loss,
        check=not arguments.no_check,
        class_names=options.class_names(arguments),
        shared_classes=arguments.shared_classes,
        sigmas=arguments.sigmas,
        angles=arguments.angles,
        exif=arguments.exif,
        tile=arguments.tile,
        overlap=arguments.overlap,
        threads=arguments.threads,
        progress=say_while_read,
    )
    if arguments.no_check:
        say(f"Wrote {arguments.output}, without measuring its loss")
    else:
        _print(report)
        say(f"Wrote {arguments.output}")
