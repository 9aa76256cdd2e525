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


def _draw(axes: Any, report: TuneReport, output: int, max_loss: float) -> None:
    """A trial's time follows from the gains up to it, since a machine's speed drifts meanwhile."""
    tried = [trial for trial in report.trials if trial.losses]
    measure = (tried[0].losses if tried else report.losses)[output]
    cost, taken = report.original_cost, [(report.original_cost, measure.original)]
    axes.annotate("original", taken[0], (4, 6), textcoords="offset points", size=8)
    for trial in tried:
        assert trial.before
        assert trial.after
        loss = trial.losses[output]
        point = cost * trial.after / trial.before, loss.original - loss.loss
        axes.errorbar(*point, loss.error, fmt="x", color="grey")
        axes.annotate(trial.step, point, (4, 6), textcoords="offset points", size=8)
        if trial.outcome.startswith((TAKEN, TAKEN_BACK)):
            cost = point[0]
        if trial.outcome == TAKEN:
            taken.append(point)
    axes.plot(*zip(*taken, strict=True), "o-", label="taken", zorder=3)
    limit = measure.original - max_loss * measure.scale
    axes.axhline(limit, color="C3", linestyle="--", label="the limit")
    axes.set(xlabel=f"{report.unit} a photo", ylabel=measure.name)
    axes.set_xlim(0, 1.15 * report.original_cost)
    photos = f"{report.chosen_on} photos that chose" if tried else "other photos"
    axes.set_title(f"On the {photos}, with standard errors")
    axes.legend()
    axes.grid(alpha=0.3)


def save_plot(report: TuneReport, max_loss: float, path: Path) -> None:
    with drawing(path, 7 * len(report.losses), 5) as figure:
        (panels,) = figure.subplots(1, len(report.losses), squeeze=False)
        for output, axes in enumerate(panels):
            _draw(axes, report, output, max_loss)
