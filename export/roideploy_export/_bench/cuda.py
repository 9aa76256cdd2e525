"""Times PyTorch, and the CUDA provider and TensorRT if they are here, with CUDA events."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

import roideploy
from roideploy._core.extras import is_installed, require
from roideploy._runtime import tensorrt
from roideploy._runtime.session import CUDA, session_options, why_no_cuda
from roideploy_export._bench import contenders, pytorch
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import OURS, Result, check, result_of
from roideploy_export._bench.workloads import Array, Workload
from roideploy_export._check.timing import median_times
from roideploy_export._targets.engine import build_engine


def event_clock(run: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def _in_session(model: onnx.ModelProto, arrays: Sequence[Array]) -> Contender:
    ort = require("onnxruntime")
    stream = {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream)}
    settings = session_options()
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

    return Contender(lambda: (session.run_with_iobinding(binding, options), values), read)


def _stock(
    op: str, a: contenders.Attributes, inputs: Sequence[Array], _threads: int
) -> Contender | None:
    # Of ONNX Runtime's own nodes, only RoiAlign has a CUDA kernel.
    stock = contenders.stock_model(op, a, inputs) if op == "RoIAlign" else None
    try:
        return stock and _in_session(*stock)
    except require("onnxruntime.capi.onnxruntime_pybind11_state").Fail:
        return None  # older releases have none for this opset


def _in_engine(model: onnx.ModelProto, tensors: Sequence[Tensor]) -> Contender:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        build_engine(Path(folder, "model.onnx"), Path(folder, "model.engine"))
        engine = roideploy.Engine(Path(folder, "model.engine"))
    return Contender(lambda: engine(*tensors)["output"], lambda output: output.numpy(force=True))


def _in_pytorch(workload: Workload, tensors: Sequence[Tensor]) -> Contender:
    return Contender(pytorch.our_call(workload, tensors), lambda output: output.numpy(force=True))


def forward(workload: Workload, seconds: float) -> list[Result]:
    """A result for each of our hosts, beside the same peers."""
    arrays, op, attributes = workload.inputs(), workload.op, workload.attributes
    model = contenders.our_model(op, attributes, arrays)
    on_the_cpu = _in_pytorch(workload, [torch.from_numpy(array) for array in arrays])
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        ours = {"PyTorch": _in_pytorch(workload, tensors)}
        found = {"torchvision": pytorch.torchvision_contender(workload, arrays, tensors)}
        if is_installed("onnxruntime") and not why_no_cuda():
            ours["ONNX Runtime"] = _in_session(model, arrays)
            found["onnxruntime"] = contenders.with_pyramids(_stock)(op, attributes, arrays, 1)
        if tensorrt.installed(tensorrt.BUILDERS):
            ours["TensorRT"] = _in_engine(model, tensors)
        peers = {name: contender for name, contender in found.items() if contender}
        check(workload, {OURS: on_the_cpu} | ours | peers)
        times = median_times(
            {name: r.run for name, r in (ours | peers).items()}, seconds, clock=event_clock
        )
    return [
        result_of(
            workload, 1, {OURS: times[host]} | {name: times[name] for name in peers}, f" in {host}"
        )
        for host in ours
    ]
