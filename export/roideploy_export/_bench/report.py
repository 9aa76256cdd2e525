"""Prints results."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

from roideploy._core import device, native
from roideploy._core.platform import processor_name
from roideploy_export._bench.console import print_numbers
from roideploy_export._bench.measure import VARIANTS, Result


def milliseconds(value: float | None) -> str:
    if value is None:
        return ""
    for limit, decimals in ((0.1, 3), (10, 2), (100, 1)):
        if value < limit:
            return f"{value:.{decimals}f}"
    return f"{value:.0f}"


def machine(cuda: bool) -> str:
    if cuda:
        return device.cuda_devices()[0]
    return f"{processor_name()}, {native.info().cpu_isa}"


def to_json(results: Sequence[Result], where: str) -> dict[str, Any]:
    rows = [dataclasses.asdict(result) | {"speedup": result.speedup} for result in results]
    return {"roideploy": native.info().version, "machine": where, "results": rows}


def print_table(results: Sequence[Result], where: str) -> None:
    peers = list(dict.fromkeys(name for result in results for name in result.peers_ms))
    rows = [
        [
            r.workload,
            str(r.threads),
            milliseconds(r.ms),
            *(milliseconds(r.variants_ms.get(name)) for name in VARIANTS),
            *(milliseconds(r.peers_ms.get(name)) for name in peers),
            f"{r.speedup:.1f}×" if r.speedup else "",
            milliseconds(r.floor_ms),
            f"{r.ms / r.floor_ms:.1f}×" if r.floor_ms else "",
        ]
        for r in results
    ]
    print_numbers(
        ["workload", "threads", "roideploy", *VARIANTS, *peers, "speed-up", "floor", "over floor"],
        rows,
    )
    print(f"Medians in ms, on {where}. The speed-up is over the fastest peer.")
    if len(compared := [result for result in results if result.speedup]) > 1:
        worst = min(compared, key=lambda result: result.speedup or 0)
        mean = statistics.geometric_mean(result.speedup or 0 for result in compared)
        print(
            f"The least speed-up is {worst.speedup:.2f}×, on {worst.workload}. "
            f"The geometric mean is {mean:.2f}×."
        )
