"""Prints results."""

from collections.abc import Sequence

from roideploy_export._bench.measure import Result
from roideploy_export._table import print_rows


def _ms(value: float | None) -> str:
    return "" if value is None else f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def print_table(results: Sequence[Result]) -> None:
    peers = list(dict.fromkeys(name for result in results for name in result.peers_ms))
    rows = [
        [
            r.workload,
            str(r.threads),
            _ms(r.ms),
            *(_ms(r.peers_ms.get(name)) for name in peers),
            f"{r.speedup:.1f}×" if r.speedup else "",
            _ms(r.floor_ms),
            f"{r.ms / r.floor_ms:.1f}×" if r.floor_ms else "",
        ]
        for r in results
    ]
    print_rows(
        ["workload", "threads", "roideploy", *peers, "speed-up", "floor", "over floor"],
        rows,
        numeric=True,
    )
    print("Times are medians in ms. The speed-up is over the fastest peer.")
