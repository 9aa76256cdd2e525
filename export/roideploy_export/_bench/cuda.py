"""Times the CUDA provider, TensorRT and torchvision with CUDA events, on data on the device."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

import roideploy
from roideploy import _tensorrt
from roideploy._extras import require
from roideploy._session import CUDA
from roideploy_export import build_engine
from roideploy_export._bench import pytorch, runners
from roideploy_export._bench.measure import OURS, Result, check, result_of
from roideploy_export._bench.runners import Runner
from roideploy_export._bench.workloads import Array, Workload
from roideploy_export._timing import median_times


def _event_clock(run: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def _in_session(model: onnx.ModelProto, arrays: Sequence[Array]) -> Runner:
    ort = require("onnxruntime")
    stream = {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream)}
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = roideploy.session(model, settings, [(CUDA, stream)])
    binding, options = session.io_binding(), ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    values = [ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(a), "cuda") for a in arrays]
    for given, value in zip(session.get_inputs(), values, strict=True):
        binding.bind_ortvalue_input(given.name, value)
    binding.bind_output("output", "cuda")

    def read(_: Any) -> Array:
        torch.cuda.synchronize()
        return np.asarray(binding.copy_outputs_to_cpu()[0])

    return Runner(lambda: (session.run_with_iobinding(binding, options), values), read)


def _stock(op: str, a: runners.Attributes, inputs: Sequence[Array], _threads: int) -> Runner | None:
    # Of ONNX Runtime's own nodes, only RoiAlign has a CUDA kernel.
    stock = runners.stock_model(op, a, inputs) if op == "RoIAlign" else None
    try:
        return stock and _in_session(*stock)
    except require("onnxruntime.capi.onnxruntime_pybind11_state").Fail:
        return None  # older releases have none for this opset


def _in_engine(model: onnx.ModelProto, tensors: Sequence[Tensor]) -> Runner:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        build_engine(Path(folder, "model.onnx"), Path(folder, "model.engine"))
        engine = roideploy.Engine(Path(folder, "model.engine"))
    return Runner(lambda: engine(*tensors)["output"], lambda output: output.numpy(force=True))


def forward(workload: Workload, seconds: float) -> list[Result]:
    """A result for each of our hosts, beside the same peers."""
    arrays, op, attributes = workload.inputs(), workload.op, workload.attributes
    model = runners.our_model(op, attributes, arrays)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        ours = {
            "ONNX Runtime": _in_session(model, arrays),
            "PyTorch": Runner(
                pytorch.our_call(workload, tensors), lambda out: out.numpy(force=True)
            ),
        }
        if _tensorrt.installed(_tensorrt.BUILDERS):
            ours["TensorRT"] = _in_engine(model, tensors)
        found = {
            "torchvision": pytorch.torchvision_runner(workload, arrays, tensors),
            "onnxruntime": runners.with_pyramids(_stock)(op, attributes, arrays, 1),
        }
        peers = {name: runner for name, runner in found.items() if runner}
        check(workload, {OURS: runners.ours(op, attributes, arrays, 1)} | ours | peers)
        times = median_times(
            {name: r.run for name, r in (ours | peers).items()}, seconds, clock=_event_clock
        )
    return [
        result_of(
            workload, 1, {OURS: times[host]} | {name: times[name] for name in peers}, f" in {host}"
        )
        for host in ours
    ]
