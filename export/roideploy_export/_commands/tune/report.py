"""What `tune` found, for its caller, for the file's record and as a plot."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roideploy_export._commands.tune.loss import Loss
from roideploy_export._commands.tune.search import TAKEN, TAKEN_BACK, Trial
from roideploy_export._data_sets.plot import drawing


@dataclass(frozen=True)
class TuneReport:
    """What `tune` tried, and what it wrote.

    Attributes:
        changes: What the file has otherwise than `export` would give it, in words. It is empty if
            nothing was faster within the limit.
        target: `"cpu"` or `"tensorrt"`.
        unit: That of each cost: `"ms"`, or `"billion multiply-adds"` for TensorRT with no GPU.
        original_cost: That of a photo with no change.
        cost: That of a photo in the file, in turns with the original.
        losses: What the file loses in each output, on the photos that chose nothing.
        chosen_on: The number of photos that chose the changes.
        checked_on: The number of the others.
        trials: Each change that was tried, in order.
    """

    changes: list[str]
    target: str
    unit: str
    original_cost: float
    cost: float
    losses: list[Loss]
    chosen_on: int
    checked_on: int
    trials: list[Trial]


def record_of(report: TuneReport) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(report).items() if name != "trials"}


def save_plot(report: TuneReport, max_loss: float, path: Path) -> None:
    """Each trial shows its worst output, as a loss from the original's figure for boxes.

    Its time follows from the gains up to it, since a machine's own speed drifts between trials.
    """
    tried = [(trial, trial.loss) for trial in report.trials if trial.loss]
    named = (loss for _, loss in tried if loss.name == report.losses[0].name)
    boxes = next(named, report.losses[0])
    with drawing(path, 8, 5) as figure:
        axes = figure.subplots()
        cost, taken = report.original_cost, [(report.original_cost, boxes.original)]
        axes.annotate("original", taken[0], (4, 6), textcoords="offset points", size=8)
        for trial, loss in tried:
            assert trial.before
            assert trial.after
            point = cost * trial.after / trial.before, boxes.original - loss.loss
            axes.errorbar(*point, loss.error, fmt="x", color="grey")
            axes.annotate(trial.step, point, (4, 6), textcoords="offset points", size=8)
            if trial.outcome in (TAKEN, TAKEN_BACK):
                cost = point[0]
            if trial.outcome == TAKEN:
                taken.append(point)
        axes.plot(*zip(*taken, strict=True), "o-", label="taken", zorder=3)
        limit = boxes.original - max_loss * boxes.scale
        axes.axhline(limit, color="C3", linestyle="--", label="the limit")
        axes.set(xlabel=f"{report.unit} a photo", ylabel=boxes.name)
        axes.set_xlim(0, 1.15 * report.original_cost)
        axes.set_title(f"On the {report.chosen_on} photos that chose, with standard errors")
        axes.legend()
        axes.grid(alpha=0.3)
