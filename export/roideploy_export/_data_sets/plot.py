"""Draws each model's curves of precision and recall, and which classes it confuses."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from roideploy._core.extras import require
from roideploy_export._data_sets.data_set import Key
from roideploy_export._data_sets.score import Score
from roideploy_export._io.files import expect_writable, write_file
from roideploy_export._io.text import escaped

_ENDINGS = (".png", ".jpg", ".svg", ".pdf")
_MOST_CURVES, _MOST_ROWS, _MOST_LETTERS = 10, 20, 24


def expect_plottable(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise ValueError(f"the name of a plot must end in one of {', '.join(_ENDINGS)}: {path}")
    require("matplotlib")
    expect_writable(path)


def _commonest(score: Score, count: int) -> dict[Key, str]:
    keys = sorted(score.curves, key=lambda key: -score.curves[key].objects)[:count]
    return {key: escaped(score.class_names[key])[:_MOST_LETTERS] for key in keys}


def _draw_curves(axes: Any, score: Score) -> None:
    lines, labels = [], []
    for key, name in _commonest(score, _MOST_CURVES).items():
        curve, best = score.curves[key], score.curves[key].best()
        precisions = np.append(curve.precisions[0], curve.precisions)  # from a recall of 0
        (line,) = axes.plot(np.append(0, curve.recalls), precisions)
        axes.plot(best["recall"], best["precision"], "o", color=line.get_color())
        lines.append(line)
        labels.append(f"{name}, best at {best['threshold']:.3f}")
    axes.legend(lines, labels, loc="lower left", fontsize=8)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    axes.set_title(f"{escaped(score.model)[-50:]}: boxes at an IoU of 0.5")
    axes.grid(alpha=0.3)


def _draw_confusions(axes: Any, score: Score) -> None:
    shown, confusions = _commonest(score, _MOST_ROWS), score.confusions()
    has_others = any(key not in shown and key is not None for pair in confusions for key in pair)
    names = [*shown.values(), *(["other classes"] if has_others else [])]
    places = {key: place for place, key in enumerate(shown)} | {None: len(names)}
    counts = np.zeros((len(names) + 1,) * 2, int)
    for (truth, guess), count in confusions.items():
        counts[places.get(truth, len(shown)), places.get(guess, len(shown))] += count
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        size = 9 if len(names) < 10 else 6
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color=colour, size=size
        )
    axes.set_xticks(range(len(counts)), [*names, "missed"], rotation=45, ha="right", size=8)
    axes.set_yticks(range(len(counts)), [*names, "no object"], size=8)
    axes.set(xlabel="detected as", ylabel="annotated as", title="at each class's best threshold")


@contextlib.contextmanager
def drawing(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yields a figure of so many inches, and then writes it."""
    content = io.BytesIO()
    # A class's name is never a formula, and may have letters that the font lacks.
    with require("matplotlib").rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = require("matplotlib.figure").Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(content, dpi=110, format=path.suffix[1:].lower())
    write_file(path, content.getvalue())


def save_plot(scores: Sequence[Score], path: Path) -> None:
    with drawing(path, 12, 5.5 * len(scores)) as figure:
        for score, row in zip(scores, figure.subplots(len(scores), 2, squeeze=False), strict=True):
            _draw_curves(row[0], score)
            _draw_confusions(row[1], score)
