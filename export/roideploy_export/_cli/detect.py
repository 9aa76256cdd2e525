"""Run an exported detector on photos or videos, and write them drawn, with COCO-style JSON."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path

from roideploy_export._cli import errors, options
from roideploy_export._io.text import escaped, say

_MAX_NAMED = 20  # of the skipped files; the report has them all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX file or an engine")
    add("images", nargs="+", metavar="IMAGE", help="photos, folders of them, or videos")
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
    add(
        "--annotations",
        metavar="FILE",
        help="a COCO annotation file, whose ids of images and classes the results get",
    )
    options.add_threads(parser)
    add("--no-tf32", action="store_true", help="on CUDA, multiply float32 with all its bits")


def _name_skipped(skipped: Mapping[Path, str], report: Path) -> None:
    for path, reason in itertools.islice(skipped.items(), _MAX_NAMED):
        say(f"Skipped {path}: {reason}")
    if len(skipped) > _MAX_NAMED:
        say(f"Skipped {len(skipped) - _MAX_NAMED} more, which {report} names")


def _complain(error: Exception, source: Path, picture: Path) -> None:
    if str(source) in str(error) or str(picture) in str(error):
        say(f"roideploy: error: {error}", stream=sys.stderr)
    else:
        say(
            *f"roideploy: error: {escaped(source)}: {errors.explain(error)}".split("\n"),
            stream=sys.stderr,
        )


def run(arguments: argparse.Namespace) -> int:
    from roideploy_export._commands.detect import Job
    from roideploy_export._commands.detect_reports import REPORT_NAME, RESULTS_NAME
    from roideploy_export._io.table import progress_bars

    job = Job(
        arguments.model,
        arguments.images,
        arguments.output,
        threshold=arguments.threshold,
        annotations=arguments.annotations,
        tf32=not arguments.no_tf32,
        threads=arguments.threads,
    )
    report, reported, failed = arguments.output / REPORT_NAME, 0, False
    with progress_bars() as bars:
        frames = bars.add_task("Frames", visible=False)

        def show_frame(done: int, total: int) -> None:
            bars.update(frames, completed=done, total=total or None, visible=True)

        with contextlib.closing(job.run(show_frame)) as outcomes:
            for outcome in bars.track(outcomes, len(job.sources), description="Detecting"):
                reported += outcome.frames > 0
                if outcome.error:
                    _complain(outcome.error, outcome.source, outcome.picture)
                    failed = True
                else:
                    counts = f"{outcome.detections} detections, {outcome.drawn} drawn"
                    say(f"{outcome.source}: {counts} in {outcome.picture}")
    _name_skipped(job.skipped, report)
    say(f"Wrote {report} and {RESULTS_NAME}, for {reported} of {len(job.sources)} pictures")
    return int(failed)
