"""Chooses the workloads, times them, and writes the results."""

import contextlib
import dataclasses
import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from roideploy._core import device, native
from roideploy._core.cuda_build import why_kernels_fail
from roideploy._core.extras import require
from roideploy_export._bench import measure, plot, report, sweep
from roideploy_export._bench.console import with_progress
from roideploy_export._bench.measure import Result
from roideploy_export._bench.workloads import (
    ALL_WORKLOADS,
    WORKLOADS,
    AnyWorkload,
    AttentionWorkload,
    Workload,
)
from roideploy_export._io.files import staged

Mode = Literal["forward", "backward", "layouts", "cuda"]

_SWEPT = ("upright", "c4", "roi-pool", "ps-align", "ps-pool", "deform", "crop")


def choose_workloads(
    names: Sequence[str], changes: Mapping[str, Any], swept: bool
) -> list[AnyWorkload]:
    """`changes` replace fields of each workload."""
    known = ALL_WORKLOADS
    for name in names:
        if name not in known:
            raise ValueError(f"there is no workload {name!r}; there are {', '.join(known)}")
        if name not in WORKLOADS and (swept or changes.keys() & {"boxes", "output"}):
            raise ValueError(f"{name} has no boxes, so of its shape only --features can be given")
    if not names and changes:
        names = ["c4"]
    elif not names:
        names = _SWEPT if swept else list(known)
    chosen = [dataclasses.replace(known[name], **changes) for name in names]
    if changes:
        chosen = [dataclasses.replace(workload, name=workload.describe()) for workload in chosen]
    if not swept:
        return chosen
    return [point for one in chosen if isinstance(one, Workload) for point in sweep.around(one)]


def _why_no_cuda() -> str | None:
    if not device.cuda_devices():
        return device.NO_DEVICE
    if not native.info().cuda_architectures:
        return "roideploy was built without nvcc"
    if not require("torch").cuda.is_available():
        return "this PyTorch cannot use it"
    return why_kernels_fail()


def _measure_layer(mode: Mode, workload: Any, threads: int, seconds: float) -> Result:
    """Each kind has a module for ONNX Runtime, and one for PyTorch."""
    kind = "attention" if isinstance(workload, AttentionWorkload) else "convolution"
    if mode != "forward":
        require("torch")
        kind += "_pytorch"
    module = importlib.import_module(f"{__package__}.{kind}")
    if mode == "cuda":
        from roideploy_export._bench.cuda import event_clock

        return cast(Result, module.on_cuda(workload, seconds, event_clock))
    return cast(Result, getattr(module, mode)(workload, threads, seconds))


def _measure(mode: Mode, workload: AnyWorkload, threads: int, seconds: float) -> list[Result]:
    if not isinstance(workload, Workload):
        return [_measure_layer(mode, workload, threads, seconds)]
    if mode == "forward":
        return [measure.forward(workload, threads, seconds)]
    from roideploy_export._bench import pytorch

    if mode == "backward":
        return [pytorch.backward(workload, threads, seconds)]
    if mode == "layouts":
        return [pytorch.layouts(workload, threads, seconds)]
    from roideploy_export._bench import cuda

    return cuda.forward(workload, seconds)


def bench(
    workloads: Sequence[AnyWorkload],
    mode: Mode,
    thread_counts: Sequence[int],
    seconds: float,
    json_path: Path | None,
    plot_path: Path | None,
) -> None:
    if mode == "cuda":
        if reason := _why_no_cuda():
            raise RuntimeError(f"CUDA was asked for, but {reason}")
        thread_counts = [1]
    if plot_path:
        require("matplotlib")
        if plot_path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"the plot {plot_path} must end in .png, .svg or .pdf")
    jobs = [(workload, threads) for threads in thread_counts for workload in workloads]
    with contextlib.ExitStack() as stack:
        json_draft = json_path and stack.enter_context(staged(json_path))
        plot_draft = plot_path and stack.enter_context(staged(plot_path))
        results = []
        with contextlib.closing(with_progress(jobs)) as tracked:
            for workload, threads in tracked:
                results += _measure(mode, workload, threads, seconds)
        machine = report.machine(mode == "cuda")
        report.print_table(results, machine)
        if json_draft:
            json_draft.write_text(json.dumps(report.to_json(results, machine), indent=2))
        if plot_draft:
            plot.save_plot(results, machine, plot_draft)
