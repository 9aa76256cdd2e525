"""Time the operators beside whichever peers are installed."""

import argparse

from roideploy_export._cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="such as fpn-box (default: all)")
    add("--threads", type=options.count, nargs="+", default=[1], metavar="N", help="default: 1")
    add("--seconds", type=options.amount, default=1.0, help="to time each runtime for (default: 1)")
    add("--backward", action="store_true", help="time the backward passes, in PyTorch")


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._bench import measure, pytorch, report
    from roideploy_export._bench.workloads import WORKLOADS

    for name in arguments.workloads:
        if name not in WORKLOADS:
            raise ValueError(f"there is no workload {name!r}; there are {', '.join(WORKLOADS)}")
    chosen = [WORKLOADS[name] for name in arguments.workloads or WORKLOADS]
    time = pytorch.backward if arguments.backward else measure.forward
    report.print_table([time(w, n, arguments.seconds) for n in arguments.threads for w in chosen])
