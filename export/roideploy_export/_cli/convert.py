"""Replace the RoI nodes of an existing ONNX model with roideploy's, and check the result."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from roideploy_export._cli import errors, options
from roideploy_export._cli.verify import NOTHING_COMPARED, print_comparison
from roideploy_export._io.text import say

if TYPE_CHECKING:
    from roideploy_export._check.runs import Comparison
    from roideploy_export._passes.convert import Change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="IN.onnx", help="the ONNX file to read")
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT.onnx", help="the file to write"
    )
    parser.add_argument(
        "--portable",
        action="store_true",
        help="write standard ONNX nodes alone, which need no library of roideploy's",
    )
    parser.add_argument("--no-verify", action="store_true", help="do not run the two models")
    options.add_comparison(parser)


class _Printer:
    def converted(self, changes: Sequence["Change"]) -> None:
        from roideploy_export._io.table import print_rows

        if changes:
            rows = [[c.node, c.was, c.became or "left as it was", c.reason] for c in changes]
            print_rows(["node", "was", "now", "why"], rows)

    def compared(self, comparison: "Comparison") -> None:
        print_comparison(comparison)
        if comparison.tally.is_empty:
            say(f"Not verified: {NOTHING_COMPARED}")

    def not_compared(self, reason: Exception) -> None:
        say(f"Not verified, since the original cannot run here: {errors.one_line(reason)}")


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.convert import convert_file

    replaced = convert_file(
        arguments.model,
        arguments.output,
        _Printer(),
        verify=not arguments.no_verify,
        examples=arguments.example,
        tolerance=arguments.tolerance,
        portable=arguments.portable,
    )
    say(f"Wrote {arguments.output}, with {replaced or 'nothing'} replaced")
