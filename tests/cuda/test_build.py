"""What can be checked of the compiled CUDA code with no device."""

import json
import re
import subprocess
import warnings

import numpy as np
import onnxruntime
import pytest
import torch

import roideploy
from roideploy._core import libraries
from support import cases, cli, graphs
from support.hosts import Native
from support.paths import ROOT, built

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def tool(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_info_lists_the_architectures():
    facts = json.loads(cli.succeeds("info", "--json").out)
    assert facts["cuda_architectures"] == ARCHITECTURES
    assert len(facts["cuda_devices"]) == torch.cuda.device_count()


def resources(source, architecture):
    """Each kernel's registers, shared memory, stack and spills, by ptxas. Not float64's."""
    report = built(f"release/kernels/CMakeFiles/roideploy_cuda.dir/ops/{source}.cu.o.ptxas")
    for text in report.read_text().split("Compiling entry function")[1:]:
        if f"for '{architecture}'" in text and "forward_planesIdE" not in text:
            kinds = ("registers", "bytes smem", "bytes stack frame", "bytes spill")
            yield [sum(map(int, re.findall(rf"(\d+) {kind}", text))) for kind in kinds]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("source", "kernels", "limits"),
    [
        ("pooling/cuda/forward_direct", 3, [64, 0, 0, 0]),
        ("pooling/cuda/forward_lines", 3, [64, 12 << 10, 0, 0]),
        ("pooling/cuda/forward_vectors", 3, [64, 12 << 10, 0, 0]),
        ("pooling/cuda/forward_taps", 6, [128, 48 << 10, 256, 0]),
        ("attention/cuda/attend", 20, [128, 0, 0, 0]),
        ("deform/cuda/forward", 12, [128, 0, 0, 0]),
        ("deform/cuda/backward", 12, [128, 0, 0, 0]),
        ("images/cuda/prepare", 3, [64, 0, 64, 0]),
        ("keypoints/cuda/search", 1, [128, 8 << 10, 0, 0]),
        ("nms/cuda/order", 6, [64, 33 << 10, 0, 0]),
        ("nms/cuda/soften", 1, [128, 1 << 10, 0, 0]),
        ("nms/cuda/settle", 4, [128, 1 << 10, 0, 0]),
    ],
)
def test_the_kernels_are_light_and_spill_nothing(architecture, source, kernels, limits):
    found = np.array([*resources(source, architecture)])
    assert len(found) == kernels
    assert found[:, 0].min() > 0
    assert (found <= limits).all(), found


def test_the_kernels_call_nothing_that_a_cuda_graph_cannot_capture():
    objects = built("release/kernels/CMakeFiles/roideploy_cuda.dir/ops").rglob("*.o")
    called = set(re.findall(r"U (cuda\w+)", tool("nm", "-u", *objects)))
    launches = {"cudaLaunchKernelExC", "cudaLaunchKernel"}
    assert called - launches == {
        "cudaGetDevice",
        "cudaDeviceGetAttribute",
        "cudaGetLastError",
        "cudaGetErrorString",
    }


def test_the_libraries_export_their_entry_points_and_nothing_else():
    header = (ROOT / "kernels/include/roideploy/roideploy.h").read_text()
    declared = set(re.findall(r"^ROIDEPLOY_API [^(]*?(\w+)\(", header, re.MULTILINE))
    for_onnxruntime = {"RegisterCustomOps", "roideploy_set_interrupt_check"}
    for name, wanted in {"roideploy": declared, "roideploy_ort": for_onnxruntime}.items():
        path = libraries.library_path(name)
        assert {
            line.split()[-1] for line in tool("nm", "-D", "--defined-only", path).splitlines()
        } == wanted
        assert not re.search(
            "NEEDED.*(cuda|torch|onnx|python|nvinfer)", tool("readelf", "-d", path)
        )


def test_a_launch_with_no_device_is_an_error():
    host = Native([built("release/tests/native/driver")], {"CUDA_VISIBLE_DEVICES": ""}, cuda=True)
    with pytest.raises(ValueError, match=r"RoIAlign: CUDA: .*(driver|device)"):
        host.forward(*cases.make("RoIAlign"))
    host.close()


def test_an_onnxruntime_session_says_when_cuda_is_not_there(monkeypatch):
    monkeypatch.setattr("roideploy._runtime.session.cuda_devices", tuple)
    model = graphs.one_node(*cases.make("RoIAlign"))
    reason = "no CUDA device" if CUDA in onnxruntime.get_available_providers() else "'gpu' extra"
    with warnings.catch_warnings(action="error"):
        assert roideploy.session(model).get_providers() == [CPU]
    with pytest.raises(RuntimeError, match=f"CUDA was asked for, but .*{reason}"):
        roideploy.session(model, providers=[CUDA])
    with pytest.warns(RuntimeWarning, match=f"CUDA is not used: .*{reason}"):
        opened = roideploy.session(
            model, providers=[CUDA, CPU], provider_options=[{"device_id": 0}, {}]
        )
    assert opened.get_providers() == [CPU]
