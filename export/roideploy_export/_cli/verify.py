"""Run two models on the same inputs, and compare their outputs and their times."""

import argparse
from typing import TYPE_CHECKING

from roideploy_export._cli import options
from roideploy_export._io.text import say

if TYPE_CHECKING:
    from roideploy_export._check.runs import Comparison

NOTHING_COMPARED = (
    "neither model detected or returned anything, so nothing was compared. "
    "Give --example a photo or inputs on which they do"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A.onnx", help="the ONNX file that is taken to be right")
    parser.add_argument("second", metavar="B", help="an ONNX file or an engine")
    parser.add_argument(
        "--provider",
        default="cpu",
        help="ONNX Runtime's: cpu (the default), cuda, or any other's name",
    )
    options.add_comparison(parser)


def print_comparison(comparison: "Comparison") -> None:
    from roideploy_export._io.table import print_rows

    rows = [
        [d.name, d.counts, f"{d.largest:.3g}", "same" if d.ok else "DIFFERENT"]
        for d in comparison.tally.totals.values()
        if d.compared
    ]
    if rows:
        print_rows(["what", "how many", "largest difference", "verdict"], rows)
        say(f"tolerance: {comparison.tolerance:g}")
    (first, a), (second, b) = comparison.times
    say(f"{first}: {a:.2f} ms", f"{second}: {b:.2f} ms ({a / b:.2f}× as fast)")


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.verify import verify

    paths = (arguments.first, arguments.second)
    comparison = verify(paths, arguments.provider, arguments.example, arguments.tolerance)
    print_comparison(comparison)
    comparison.expect_same()
    if comparison.tally.is_empty:
        raise ValueError(NOTHING_COMPARED)
