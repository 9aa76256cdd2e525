"""Export the fastest form of a detector that keeps its accuracy."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from roideploy_export._cli import export, options, source
from roideploy_export._io.text import say, say_while_read

if TYPE_CHECKING:
    from roideploy_export._commands.tune.loss import Loss
    from roideploy_export._commands.tune.report import TuneReport
    from roideploy_export._commands.tune.search import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    export.add_source_and_output(parser)
    add = parser.add_argument
    add(
        "--images",
        action="append",
        default=[],
        metavar="DIR",
        help="40 or more photos that the model was not trained on",
    )
    options.add_annotations(parser, "without which it goes by agreement with the original")
    options.add_scoring(parser)
    add(
        "--max-loss",
        type=options.share,
        default=0.01,
        metavar="LOSS",
        help="the limit on the loss of AP (default: 0.01)",
    )
    options.add_target(parser, "a CPU like this one")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="STEP",
        help="levels, proposals, floor, runtime, int8 or size, which is not tried; may be repeated",
    )
    add(
        "--limit",
        type=options.count,
        default=400,
        metavar="N",
        help="the most photos that are used (default: 400)",
    )
    options.add_tiles(parser)
    options.add_threads(parser)
    add("--plot", type=Path, metavar="FILE", help="draw each trial's AP against its time")
    options.add_examples(parser, "a photo for the export's check (default: one of --images)")
    export.add_options(parser)
    parser.set_defaults(dynamic=[])


def _loss(loss: "Loss") -> str:
    return f"{loss.loss:.4f} ± {loss.error:.4f}"


def _row(trial: "Trial") -> list[str]:
    from roideploy_export._commands.tune.loss import risk

    before, after = trial.before, trial.after
    costs = ["", ""]
    if before and after:
        costs = [f"{before:.4g} to {after:.4g}", f"{before / after:.2f}×"]
    worst = max(trial.losses, key=risk, default=None)
    loss = [_loss(worst), worst.name] if worst else ["", ""]
    return [trial.step, trial.change, *costs, *loss, trial.outcome]


def _print(report: "TuneReport", arguments: argparse.Namespace) -> None:
    from roideploy_export._io.table import print_rows

    if report.trials:
        header = ["step", "change", report.unit, "gain", "loss so far", "in", "outcome"]
        print_rows(header, [_row(trial) for trial in report.trials])
    if report.unit != "ms":
        say("No engine can be timed here, so the costs are multiply-adds, and not times.")
    if not report.changes:
        say(f"Nothing is faster within a loss of {arguments.max_loss:g}.")
        say(f"Wrote {arguments.output}, as `export` would")
        return
    say(f"On the {report.checked_on} photos that chose nothing, with standard errors:")
    for each in report.losses:
        counts_as = (
            f", which counts as {each.loss / each.scale:.4f} of AP" if each.scale > 1 else ""
        )
        say(f"  {each.name} is {each.original:.4f}, and loses {_loss(each)}{counts_as}")
    gain = report.original_cost / report.cost
    costs = f"{report.cost:.4g} {report.unit} a photo against {report.original_cost:.4g}"
    say(f"Wrote {arguments.output}, which takes {costs}, a gain of {gain:.2f}×:")
    say(*(f"  {change}" for change in report.changes))


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.sources import example_for
    from roideploy_export._commands.tune.run import Options, tune_source
    from roideploy_export._data_sets import evaluation

    export.expect_usable_outputs(arguments, arguments.plot)
    scoring = evaluation.Options(
        skip_missing=True,
        shared_classes=arguments.shared_classes,
        sigmas=arguments.sigmas,
        angles=arguments.angles,
    )
    chosen = Options(
        images=arguments.images,
        annotations=arguments.annotations,
        max_loss=arguments.max_loss,
        target=arguments.target,
        skip=arguments.skip,
        limit=arguments.limit,
        threads=arguments.threads,
        plot=arguments.plot,
        scoring=scoring,
        tile=arguments.tile,
        overlap=arguments.overlap,
    )
    built, own = source.load(arguments, arguments.model)
    examples = example_for(built, own, arguments.example) if arguments.example else None
    exporting, is_quiet = export.options_of(arguments), not arguments.debug
    report = tune_source(
        built, examples, arguments.output, exporting, chosen, say_while_read, is_quiet
    )
    _print(report, arguments)
