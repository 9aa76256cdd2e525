"""Time your own files or engines, or the operators beside whichever peers are installed."""

import argparse
import os
from pathlib import Path
from typing import Any

from roideploy_export._cli import options
from roideploy_export._io.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="MODEL|WORKLOAD",
        help="ONNX files and engines, or workloads such as fpn-box (default: all workloads)",
    )
    add(
        "--example",
        "--images",
        action="append",
        default=[],
        metavar="FILE",
        help="for a model: a photo, a folder of them or an .npz file of inputs; may be repeated",
    )
    add(
        "--threads",
        type=options.count,
        nargs="+",
        metavar="N",
        help="default: 1, or for a model one for each core",
    )
    add(
        "--seconds",
        type=options.amount,
        help="to time each runtime for (default: 1, or 5 for a model)",
    )
    add(
        "--runtime",
        choices=options.RUNTIMES,
        nargs="+",
        help="for a model: what runs an ONNX file; with both, they take turns",
    )
    options.add_precision(parser)
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")
    add("--plot", type=Path, metavar="FILE", help="also draw them, as .png or .svg")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--device", choices=("cpu", "cuda"), help="default: cpu, or for a model cuda if it can")
    add("--backward", action="store_true", help="time the backward passes, in PyTorch")
    add("--layouts", action="store_true", help="time float16 and channels-last beside float32 NCHW")
    add("--sweep", action="store_true", help="vary the boxes, channels, map size and batch")
    own = parser.add_argument_group("your own shape, in place of a workload's (default: c4's)")
    add = own.add_argument
    add("--features", type=options.shape, metavar="NxCxHxW", help="the shape of the feature map")
    add("--boxes", type=options.count, metavar="K", help="how many boxes")
    add("--output-size", type=options.count, metavar="P", help="the bins along each side of a box")


def _own_shape(arguments: argparse.Namespace) -> dict[str, Any]:
    fields = {"boxes": arguments.boxes, "output": arguments.output_size}
    if shape := arguments.features:
        if len(shape) != 4 or 0 in shape:
            raise ValueError("--features must be four lengths above 0, such as 1x256x50x76")
        fields |= {"batch": shape[0], "channels": shape[1], "size": shape[2:]}
    return {name: value for name, value in fields.items() if value}


def _is_model(name: str) -> bool:
    from roideploy_export._bench.workloads import ALL_WORKLOADS

    is_path = "." in name or "/" in name or os.path.isfile(name)
    return is_path and name not in ALL_WORKLOADS


def _time_models(arguments: argparse.Namespace) -> None:
    from roideploy_export._bench.models import time_models
    from roideploy_export._bench.models_report import print_timings, write_timings
    from roideploy_export._io.files import expect_distinct, expect_writable

    paths = arguments.workloads
    if not all(map(_is_model, paths)):
        raise ValueError("give models or workloads, but not both")
    for name in ("plot", "backward", "layouts", "sweep", "features", "boxes", "output_size"):
        if getattr(arguments, name):
            raise ValueError(f"--{name.replace('_', '-')} is for a workload, and not for a model")
    if arguments.json:
        expect_distinct(arguments.json, *paths, *(f"{p}.data" for p in paths), *arguments.example)
        expect_writable(arguments.json)
    seconds = 5 if arguments.seconds is None else arguments.seconds
    timings = [
        timing
        for threads in arguments.threads or [None]
        for timing in time_models(
            paths,
            arguments.runtime or [None],
            arguments.precision,
            arguments.example,
            arguments.device,
            threads,
            seconds,
        )
    ]
    print_timings(timings)
    if not arguments.example:
        say("The input was made up. A detector's time depends on what it finds: give --example.")
    if arguments.json:
        write_timings(timings, arguments.json)


def _time_workloads(arguments: argparse.Namespace) -> None:
    from roideploy_export._bench.command import Mode, bench, choose_workloads

    for name in ("example", "runtime", "precision"):
        if getattr(arguments, name):
            raise ValueError(f"--{name} is for a model, and not for a workload")
    flags: dict[Mode, bool] = {
        "cuda": arguments.device == "cuda",
        "backward": arguments.backward,
        "layouts": arguments.layouts,
    }
    mode: Mode = next((mode for mode, given in flags.items() if given), "forward")
    workloads = choose_workloads(arguments.workloads, _own_shape(arguments), arguments.sweep)
    seconds = 1 if arguments.seconds is None else arguments.seconds
    bench(workloads, mode, arguments.threads or [1], seconds, arguments.json, arguments.plot)


def run(arguments: argparse.Namespace) -> None:
    if any(map(_is_model, arguments.workloads)):
        _time_models(arguments)
    else:
        _time_workloads(arguments)
