"""Replace the RoI nodes of an existing ONNX model with roideploy's, and check the result."""

import argparse
import shutil
from pathlib import Path
from typing import Any

from roideploy_export._cli import errors, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="IN.onnx")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.onnx")
    parser.add_argument("--no-verify", action="store_true", help="do not run the two models")
    options.add_comparison(parser)


def _check(arguments: argparse.Namespace, model: Any, draft: Path) -> None:
    from roideploy._run import open_model
    from roideploy._session import CPU
    from roideploy_export import _compare, _nodes, _verify

    inputs = arguments.example and _verify.inputs_for(model, arguments.example)
    try:
        inputs = inputs or _verify.inputs_for(model, None)
        first = _verify.Run(arguments.model, open_model(arguments.model, [CPU]), inputs)
    except (ImportError, ValueError, _verify.CannotRunError) as error:
        print(f"Not verified, since the original cannot run here: {errors.one_line(error)}")
        return
    second = _verify.Run(arguments.output, open_model(draft, [CPU]), inputs)
    tolerance = _compare.tolerance_for(arguments.tolerance, _nodes.has_halves(model))
    _verify.report(first, second, _verify.compare(first, second, tolerance))


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export import _files
    from roideploy_export._convert.rewrite import rewrite
    from roideploy_export._table import print_rows

    model = _files.load_model(arguments.model)
    data = _files.data_files(model)
    for output in (arguments.output, f"{arguments.output}.data"):
        _files.expect_distinct(output, arguments.model, arguments.example, *data)
    changes = rewrite(model)
    if changes:
        print_rows(
            ["node", "was", "now", "why"],
            [[c.node, c.was, c.became or "left as it was", c.reason] for c in changes],
        )
    replaced = sum(change.became is not None for change in changes)
    with _files.staged(arguments.output) as draft:
        if replaced or data:
            _files.save_model(model, draft, external=bool(data))
        else:
            shutil.copyfile(arguments.model, draft)
        if replaced and not arguments.no_verify:
            _check(arguments, model, draft)
    print(f"Wrote {arguments.output}, with {replaced or 'nothing'} replaced")
