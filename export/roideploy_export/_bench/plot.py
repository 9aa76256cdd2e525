"""Draws each workload's speed-up over its fastest peer."""

import io
from collections.abc import Sequence
from pathlib import Path

from roideploy._core.extras import require
from roideploy_export._bench.measure import Result
from roideploy_export._io.text import counted


def save_plot(results: Sequence[Result], machine: str, path: Path) -> None:
    compared = [result for result in results if result.speedup]
    names = list(dict.fromkeys(result.workload for result in compared))
    counts = sorted({result.threads for result in compared})
    figure = require("matplotlib.figure").Figure(
        (7.5, 1.4 + 0.24 * len(compared)), layout="constrained"
    )
    axes = figure.subplots()
    for n, threads in enumerate(counts):
        own = [result for result in compared if result.threads == threads]
        places = [
            names.index(result.workload) + (n + 0.5) * 0.8 / len(counts) - 0.4 for result in own
        ]
        label = counted(threads, "thread")
        bars = axes.barh(places, [result.speedup for result in own], 0.8 / len(counts), label=label)
        axes.bar_label(bars, [f"{result.speedup:.1f}×" for result in own], padding=3, fontsize=8)
    axes.set(
        xscale="log", xlabel="times as fast as the fastest peer", title=f"roideploy on {machine}"
    )
    speedups = [result.speedup or 1 for result in compared]
    axes.set_xlim(min([1.0, *(speedup * 0.8 for speedup in speedups)]), 2 * max([1.0, *speedups]))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if len(counts) > 1:
        axes.legend(frameon=False, loc="upper right")
    content = io.BytesIO()  # Pillow does not notice a write that falls short
    figure.savefig(content, dpi=110, format=path.suffix[1:].lower())
    path.write_bytes(content.getvalue())
