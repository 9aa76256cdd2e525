"""What an engine is built for and with, and what is said where it cannot load."""

import os
import struct
import threading
from pathlib import Path

import pytest
import tensorrt_rtx as trt

import roideploy
from roideploy._detector.settings import Settings
from roideploy._runtime import tensorrt
from roideploy._runtime.tensorrt import plan
from roideploy._runtime.tensorrt.kernel_cache import CacheFile
from roideploy_export import build_engine
from roideploy_export._graph.model_file import load_model
from roideploy_export._targets.engine import _ranges
from roideploy_export._targets.engine.capabilities import choose_capabilities
from support import cli
from support.paths import DATA
from support.stock_models import save_convolution, save_stock_roi_align
from support.tensorrt import need_headers

# How a plan of 344,140 bytes from TensorRT 10.0.1.6 starts.
TENSORRT_10 = bytes.fromhex(
    "66747274 00000000 01000000 00000000 4c400500 00000000 0a000106 72747274 4e474e45"
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_nvidias_own_plugin_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    save_stock_roi_align()
    message = cli.fails("engine", "m.onnx", "-o", "m.engine")
    assert "(RoiAlign): NVIDIA's plugin for it needs a GPU even to build" in message


def test_compute_capabilities_and_tf32(monkeypatch):
    monkeypatch.setattr("roideploy._core.device.compute_capabilities", tuple)
    save_convolution()
    usual = build_engine("m.onnx", "usual.engine")
    assert usual.compute_capabilities == (80, 86, 89, 120, 121)
    flags = ["--compute-capability", "7.5", "--compute-capability", "89"]
    assert "capability 7.5, 8.9\n" in cli.succeeds("engine", "m.onnx", "-o", "t4.plan", *flags).out
    assert "and not for 9.0" in cli.fails("engine", "m.onnx", "-o", "h.plan", flags[0], "9.0")
    assert "not a compute capability" in cli.fails("engine", "m.onnx", "-o", "h", flags[0], "T4")

    def fault(path, capability):
        return plan.fault_of(path, trt.__name__, trt.__version__, capability)

    assert fault("t4.plan", 75) is fault("usual.engine", 86) is None
    assert "--compute-capability 7.5" in fault("usual.engine", 75)
    assert "has 9.0, so build it again with the 'tensorrt' extra" in fault("usual.engine", 90)

    build_engine("m.onnx", "again.engine")
    cli.succeeds("engine", "m.onnx", "-o", "exact.engine", "--no-tf32")
    first, again, exact = (Path(f"{n}.engine").read_bytes() for n in ("usual", "again", "exact"))
    assert first == again != exact
    with pytest.raises(ValueError, match="settled when it is built"):
        roideploy.Detector("usual.engine", tf32=False)


def test_an_engine_of_an_older_file_records_its_score_threshold():
    path = DATA / "version-1/detector/model.onnx"
    graph = load_model(path)
    _ranges(path, graph, {}, None)
    assert Settings.from_metadata(graph.metadata_props).score_threshold == 0.05


def test_the_machines_own_gpus_choose_the_default():
    assert choose_capabilities("tensorrt_rtx", None, [86]) == []
    assert choose_capabilities("tensorrt_rtx", None, [86, 75, 75]) == [75, 86]
    assert choose_capabilities("tensorrt_rtx", [120], [75]) == [120]
    assert choose_capabilities("tensorrt", None, [75]) == []
    with pytest.warns(UserWarning, match="compute capability 9.0, which TensorRT-RTX does not"):
        assert choose_capabilities("tensorrt_rtx", None, [90]) == []
    with pytest.raises(ValueError, match="only TensorRT-RTX takes"):
        choose_capabilities("tensorrt", [75], [75])
    for wrong in (75, "75", [7.5]):
        with pytest.raises(ValueError, match="must be a list such as"):
            choose_capabilities("tensorrt_rtx", wrong, [])


def test_the_header_of_a_plan_from_tensorrt_10():
    Path("m.plan").write_bytes(TENSORRT_10.ljust(344140, b"\0"))
    assert plan.read_header("m.plan") == plan.Header(False, "10.0.1.6", 344140)
    assert plan.fault_of("m.plan", "tensorrt", "10.0.1", 90) is None
    assert "built by tensorrt 10.0.1.6" in plan.fault_of("m.plan", "tensorrt", "11.1.0")
    assert "only version-compatible" in plan.fault_of("m.plan", "tensorrt_lean", "10.0.1")
    Path("short.plan").write_bytes(TENSORRT_10.ljust(344139, b"\0"))
    assert "cut short" in cli.fails("triton", "short.plan", "-o", "models")
    Path("old.plan").write_bytes(b"ptrt" + struct.pack("B", 10) * 99)
    assert "not an engine of TensorRT 10 or later" in cli.fails("triton", "old.plan", "-o", "m")
    need_headers(10)
    assert "libroideploy_trt10_static.so" in cli.succeeds("triton", "m.plan", "-o", "models").out


def test_the_lean_runtime_alone_is_named(monkeypatch):
    monkeypatch.setattr(tensorrt, "is_installed", lambda name: name == "tensorrt_lean")
    save_convolution()
    assert "tensorrt_lean builds no engines" in cli.fails("engine", "m.onnx", "-o", "m.engine")


def test_a_thread_hears_only_its_own_errors():
    log, heard = tensorrt.logger(trt), []
    network = trt.Builder(log).create_network()
    network.add_input("x", trt.float32, (1,))

    def add_it_twice():
        with log.listen() as errors:
            network.add_input("x", trt.float32, (1,))
        heard.extend(errors)

    log.take()
    with log.listen() as mine:
        other = threading.Thread(target=add_it_twice)
        other.start()
        other.join()
    assert heard
    assert mine == log.take() == []


def test_the_file_of_compiled_kernels(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    CacheFile("m.engine", "T4").write(b"kernels")
    assert CacheFile(Path("m.engine").absolute(), "T4").read() == b"kernels"
    assert CacheFile("m.engine", "L4").read() == CacheFile("n.engine", "T4").read() == b""
    (file,) = Path("cache/roideploy/kernels").iterdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(file.absolute()))  # where no folder can be made
    CacheFile("m.engine", "T4").write(b"kernels")
    assert CacheFile("m.engine", "T4").read() == b""
