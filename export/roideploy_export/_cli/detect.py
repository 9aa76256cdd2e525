"""Run an exported detector on photos, videos or streams, and write them drawn, with JSON."""

import argparse
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from roideploy_export._cli import errors, options
from roideploy_export._io.text import escaped, say

if TYPE_CHECKING:
    from rich.progress import Progress

    from roideploy_export._commands.detect import Input

_MAX_NAMED = 20  # of the skipped files; the report has them all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX file or an engine")
    add("images", nargs="+", metavar="IMAGE", help="photos, folders, videos, cameras or addresses")
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="DIR",
        help="the folder for the pictures and the JSON",
    )
    add(
        "--threshold",
        type=options.amount,
        default=0.5,
        help="the least score that is drawn (default: 0.5); the JSON has every detection",
    )
    add("--no-draw", action="store_true", help="write the JSON alone")
    add(
        "--geojson",
        action="store_true",
        help="also write each picture's outlines as GeoJSON, in a GeoTIFF's own coordinates",
    )
    options.add_tiles(parser)
    add(
        "--boxes",
        metavar="PATH",
        help="for a model from `export --given-boxes`, annotations as for eval that have its boxes",
    )
    options.add_angles(parser)
    options.add_exif(add)
    options.add_annotations(parser, "whose ids the results get")
    options.add_classes(parser)
    options.add_runtime(parser)
    options.add_threads(parser)
    add("--no-tf32", action="store_true", help="on CUDA, multiply float32 with all its bits")


def _name_skipped(skipped: Mapping[Path, str], report: Path) -> None:
    for path, reason in itertools.islice(skipped.items(), _MAX_NAMED):
        say(f"Skipped {path}: {reason}")
    if len(skipped) > _MAX_NAMED:
        say(f"Skipped {len(skipped) - _MAX_NAMED} more, which {report} names")


class _Printer:
    def __init__(self, bars: "Progress", draws: bool) -> None:
        from roideploy_export._io.table import StepBar

        self._bars, self._draws = bars, draws
        self.inputs = bars.add_task("Detecting")
        self.frame, self.tile = StepBar(bars, "Frames"), StepBar(bars, "Tiles")

    def failed(self, given: "Input", error: Exception) -> None:
        if given.name in str(error) or str(given.drawing) in str(error):
            lines = [f"roideploy: error: {error}"]
        else:
            lines = f"roideploy: error: {escaped(given.name)}: {errors.explain(error)}".split("\n")
        say(*lines, stream=sys.stderr)

    def finished(self, given: "Input") -> None:
        self._bars.advance(self.inputs)
        if not given.errors:
            drawn = f", {given.drawn} drawn in {given.drawing}" if self._draws else ""
            say(f"{given.name}: {given.detections} detections{drawn}")


def run(arguments: argparse.Namespace) -> int:
    from roideploy_export._commands.detect import Job
    from roideploy_export._commands.detect_reports import PANOPTIC_NAME, REPORT_NAME, RESULTS_NAME
    from roideploy_export._io.table import progress_bars

    if (arguments.classes or arguments.shared_classes) and not arguments.annotations:
        raise ValueError(
            "--classes and --shared-classes match the model's classes to --annotations"
        )
    bars = progress_bars()
    printer = _Printer(bars, draws=not arguments.no_draw)
    job = Job(
        arguments.model,
        arguments.images,
        arguments.output,
        printer,
        threshold=None if arguments.no_draw else arguments.threshold,
        annotations=arguments.annotations,
        class_names=options.class_names(arguments),
        shared_classes=arguments.shared_classes,
        boxes=arguments.boxes,
        angles=arguments.angles,
        geojson=arguments.geojson,
        tile=arguments.tile,
        overlap=arguments.overlap,
        exif=arguments.exif,
        tf32=not arguments.no_tf32,
        threads=arguments.threads,
        runtime=arguments.runtime,
        precision=arguments.precision,
    )
    bars.update(printer.inputs, total=len(job.inputs))
    try:
        with bars:
            job.run()
    finally:
        if job.set_aside:
            say(f"Some earlier reports are kept in {job.set_aside}")
    report, reported = arguments.output / REPORT_NAME, sum(g.images > 0 for g in job.inputs)
    _name_skipped(job.skipped, report)
    for folder in job.unsearched:
        say(f"roideploy: error: cannot search {folder}: {job.skipped[folder]}", stream=sys.stderr)
    written = f"{report} and {RESULTS_NAME}" if job.has_results else report
    say(f"Wrote {written}, for {reported} of {len(job.inputs)} pictures")
    if job.is_panoptic:
        say(f"The segments are in {arguments.output / PANOPTIC_NAME}, and its PNGs beside it")
    if not job.has_results:
        say(f"For {RESULTS_NAME}, give --annotations: the model does not know its classes' ids")
    return int(bool(job.unsearched) or any(given.errors for given in job.inputs))
