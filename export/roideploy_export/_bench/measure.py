"""Checks a workload's outputs against each peer's, and then times them all."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from roideploy_export._bench import contenders
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.workloads import AnyWorkload, Array, Workload
from roideploy_export._check.timing import Clock, median_times, wall_clock

OURS, FLOOR = "roideploy", "floor"
VARIANTS = ("float16", "channels-last")
PAUSE = 0.1  # seconds, in which one runtime's threads stop spinning before the next is timed
LAYER_TOLERANCE = 5e-3  # for a whole convolution or attention in PyTorch
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Result:
    workload: str
    description: str
    threads: int
    ms: float
    peers_ms: dict[str, float]
    floor_ms: float | None
    variants_ms: dict[str, float]  # ours, on other kinds of tensor

    @property
    def speedup(self) -> float | None:
        """Over the fastest peer."""
        return min(self.peers_ms.values()) / self.ms if self.peers_ms else None


def check(
    workload: AnyWorkload, every: Mapping[str, Contender], tolerance: float = _TOLERANCE
) -> Array:
    """Returns our output if each other contender gives the same."""
    ours = every[OURS].to_array(every[OURS].run())
    for name, contender in every.items():
        if name == OURS:
            continue
        wrong = ~np.isclose(
            contender.to_array(contender.run()), ours, rtol=tolerance, atol=tolerance
        )
        # Peers round differently on the very edge of a cell or of the map, and so differ there.
        if wrong.mean() > 2e-3:
            raise RuntimeError(
                f"{workload.name}: {wrong.mean():.1%} of the output differs from {name}'s"
            )
    return ours


def time_runtimes(every: Mapping[str, Contender], threads: int, seconds: float) -> dict[str, float]:
    """For contenders that each have threads of their own."""
    runs = {name: contender.run for name, contender in every.items()}
    return median_times(runs, seconds, pause=PAUSE if threads > 1 else 0)


def check_and_time(
    workload: AnyWorkload,
    every: Mapping[str, Contender],
    seconds: float,
    tolerance: float = _TOLERANCE,
    clock: Clock = wall_clock,
) -> dict[str, float]:
    """For contenders in PyTorch, which share their threads. The floor is only timed."""
    check(workload, {name: each for name, each in every.items() if name != FLOOR}, tolerance)
    return median_times({name: each.run for name, each in every.items()}, seconds, clock=clock)


def result_of(
    workload: AnyWorkload, threads: int, times: dict[str, float], suffix: str = ""
) -> Result:
    ours, floor = times.pop(OURS), times.pop(FLOOR, None)
    variants = {name: times.pop(name) for name in VARIANTS if name in times}
    peers: dict[str, float] = {}
    for name, ms in times.items():  # a peer's forms are named peer/form, and its fastest counts
        peer = name.partition("/")[0]
        peers[peer] = min(ms, peers.get(peer, ms))
    return Result(
        workload.name + suffix, workload.describe(), threads, ours, peers, floor, variants
    )


def _floor(
    inputs: Sequence[Array], output: Array, pool: ThreadPoolExecutor, threads: int
) -> Callable[[], object]:
    """Reads the feature maps once, and fills the output once."""
    maps = [np.array_split(array.ravel(), threads) for array in inputs if array.ndim == 4]
    outputs = np.array_split(np.ones(output.size, output.dtype), threads)

    def share(index: int) -> None:
        for parts in maps:
            parts[index].view(np.int32).max(initial=0)
        ctypes.memset(outputs[index].ctypes.data, 1, outputs[index].nbytes)

    return lambda: share(0) if threads == 1 else list(pool.map(share, range(threads)))


def forward(workload: Workload, threads: int, seconds: float) -> Result:
    arguments = (workload.op, workload.attributes, workload.inputs(), threads)
    peers = {name: make(*arguments) for name, make in contenders.installed_peers().items()}
    every = {OURS: contenders.ours(*arguments)} | {name: run for name, run in peers.items() if run}
    output = check(workload, every)
    with ThreadPoolExecutor(threads) as pool:
        every[FLOOR] = Contender(_floor(arguments[2], output, pool, threads))
        return result_of(workload, threads, time_runtimes(every, threads, seconds))
