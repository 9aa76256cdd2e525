"""Time the operators beside whichever peers are installed."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import Any

from roideploy_export._cli import options

_SWEPT = ("upright", "c4", "roi-pool", "ps-align", "ps-pool", "deform", "crop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="such as fpn-box (default: all)")
    add("--threads", type=options.count, nargs="+", default=[1], metavar="N", help="default: 1")
    add("--seconds", type=options.amount, default=1.0, help="to time each runtime for (default: 1)")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")
    add("--plot", type=Path, metavar="FILE", help="also draw them, as .png or .svg")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--backward", action="store_true", help="time the backward passes, in PyTorch")
    add("--layouts", action="store_true", help="time float16 and channels-last beside float32 NCHW")
    add("--sweep", action="store_true", help="vary the boxes, channels, map size and batch")
    add = parser.add_argument_group(
        "your own shape, in place of a workload's (default: c4's)"
    ).add_argument
    add("--features", type=options.shape, metavar="NxCxHxW")
    add("--boxes", type=options.count, metavar="K")
    add("--output-size", type=options.count, metavar="P")


def _workloads(arguments: argparse.Namespace) -> list[Any]:
    import dataclasses

    from roideploy_export._bench import sweep
    from roideploy_export._bench.workloads import WORKLOADS

    for name in arguments.workloads:
        if name not in WORKLOADS:
            raise ValueError(f"there is no workload {name!r}; there are {', '.join(WORKLOADS)}")
    own = {"boxes": arguments.boxes, "output": arguments.output_size}
    if shape := arguments.features:
        if len(shape) != 4 or 0 in shape:
            raise ValueError("--features must be four lengths above 0, such as 1x256x50x76")
        own |= {"batch": shape[0], "channels": shape[1], "size": shape[2:]}
    own = {key: value for key, value in own.items() if value}
    names = arguments.workloads or (["c4"] if own else _SWEPT if arguments.sweep else WORKLOADS)
    chosen = [dataclasses.replace(WORKLOADS[name], **own) for name in names]
    if own:
        chosen = [dataclasses.replace(workload, name=workload.describe()) for workload in chosen]
    return [point for w in chosen for point in sweep.around(w)] if arguments.sweep else chosen


def _measure(arguments: argparse.Namespace, workload: Any, threads: int) -> list[Any]:
    from roideploy_export._bench import measure

    if arguments.device == "cpu" and not (arguments.backward or arguments.layouts):
        return [measure.forward(workload, threads, arguments.seconds)]
    from roideploy_export._bench import pytorch

    if arguments.device == "cpu":
        time = pytorch.backward if arguments.backward else pytorch.layouts
        return [time(workload, threads, arguments.seconds)]
    from roideploy_export._bench import cuda

    return cuda.forward(workload, arguments.seconds)


def run(arguments: argparse.Namespace) -> None:
    from roideploy import _session
    from roideploy._extras import require
    from roideploy_export import _files, _table
    from roideploy_export._bench import plot, report

    on_cuda = arguments.device == "cuda"
    if on_cuda and (reason := _session.why_no_cuda()):
        raise RuntimeError(f"CUDA was asked for, but {reason}")
    if arguments.plot:
        require("matplotlib")
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"the plot {arguments.plot} must end in .png, .svg or .pdf")
    jobs = [(w, n) for n in ([1] if on_cuda else arguments.threads) for w in _workloads(arguments)]
    with contextlib.ExitStack() as stack:
        json_draft, plot_draft = (
            path and stack.enter_context(_files.staged(path))
            for path in (arguments.json, arguments.plot)
        )
        # Redrawing on a thread of its own would disturb the timing.
        with _table.progress_bars(auto_refresh=False) as bars:
            results = [
                r
                for job in bars.track(jobs, description="Timing")
                for r in _measure(arguments, *job)
            ]
        machine = report.machine(on_cuda)
        report.print_table(results, machine)
        if json_draft:
            json_draft.write_text(json.dumps(report.to_json(results, machine), indent=2))
        if plot_draft:
            plot.save_plot(results, machine, plot_draft)
