"""Engines on a device."""

import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import roideploy
from roideploy._runtime import tensorrt
from roideploy_export import build_engine
from support import cases, graphs, reference
from support.stock_models import save_convolution, save_stock_roi_align

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("in_tmp_path")]

RELOAD = """
import pickle, sys, roideploy
from roideploy._runtime import tensorrt
tensorrt.register(tensorrt.load(), sys.argv[2])
engine = roideploy.Engine(sys.argv[1])
outputs = [engine(*inputs)["output"] for inputs in pickle.load(sys.stdin.buffer)]
pickle.dump(outputs, open(sys.argv[1] + ".outputs", "wb"))
"""


def built_engine(case, folder, **options):
    shapes = graphs.save_dynamic(case, folder / "m.onnx")
    build_engine(folder / "m.onnx", folder / "m.engine", shapes=shapes, **options)
    return folder / "m.engine"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", cases.POOLINGS)
def test_a_new_process_runs_one_seven_and_no_boxes(op, dtype, plugins, tmp_path):
    whole = cases.make(op, channels=16).astype(dtype)
    path = built_engine(whole, tmp_path, plugins=plugins)
    calls = [
        cases.Case(op, whole.attributes, [a if a.ndim == 4 else a[:count] for a in whole.inputs])
        for count in (1, 7, 0)
    ]
    subprocess.run(
        [sys.executable, "-c", RELOAD, path, plugins],
        input=pickle.dumps([case.inputs for case in calls]),
        check=True,
    )
    outputs = pickle.loads((tmp_path / "m.engine.outputs").read_bytes())
    for case, found in zip(calls, outputs, strict=True):
        expected = reference.expect(case.astype(np.float32), gradients=False)[0]
        assert_allclose(found, expected, atol=1e-4, rtol=2**-10 * (dtype == np.float16))


def test_cuda_tensors_and_bad_inputs(tmp_path):
    case = cases.make("RoIAlign")
    engine = roideploy.Engine(built_engine(case, tmp_path))
    features, rois = case.inputs
    with pytest.raises(ValueError, match="input_1 is float64, but must be float32"):
        engine(features, rois.astype(np.float64))
    with pytest.raises(ValueError, match=r"input_1 has shape \[900, 5\], but the engine takes"):
        engine(features, rois.repeat(100, 0))
    with torch.cuda.stream(torch.cuda.Stream()):
        found = engine(input_0=torch.tensor(features).cuda(), input_1=torch.tensor(rois).cuda())[
            "output"
        ]
        assert found.is_cuda
        assert_allclose(found.cpu(), reference.expect(case)[0], atol=1e-4)


def test_an_engine_without_tf32_keeps_its_kernels(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    image = save_convolution()
    (expected,) = roideploy.session("m.onnx", None, ["CPUExecutionProvider"]).run(
        None, {"x": image}
    )
    report = build_engine("m.onnx", "m.engine", tf32=False)
    # With TF32 these sums of 576 products are out by about 0.01.
    assert_allclose(roideploy.Engine("m.engine")(image)["y"], expected, atol=1e-3)
    if report.compute_capabilities:
        (file,) = Path("cache/roideploy/kernels").iterdir()
        for content in (file.read_bytes(), b"damaged"):
            file.write_bytes(content)
            load = "import roideploy; engine = roideploy.Engine('m.engine')"
            subprocess.run([sys.executable, "-c", load], check=True)
            assert file.read_bytes() != b"damaged"


def test_an_engine_with_nvidias_own_plugin_loads():
    save_stock_roi_align()
    build_engine("m.onnx", "m.engine")
    assert list(roideploy.Engine("m.engine").outputs) == ["y"]


def test_another_threads_errors_do_not_fail_a_call():
    case, done = cases.make("RoIAlign"), threading.Event()
    build_engine("m.onnx", "m.engine", shapes=graphs.save_dynamic(case, "m.onnx"))
    engine, loaded = roideploy.Engine("m.engine"), tensorrt.load()

    def complain():
        while not done.is_set():
            tensorrt.logger(loaded).log(loaded.ILogger.ERROR, "another engine's error")

    other = threading.Thread(target=complain)
    other.start()
    try:
        found = [engine(*case.inputs)["output"] for _ in range(20)]
    finally:
        done.set()
        other.join()
    assert_allclose(found[-1], reference.expect(case)[0], atol=1e-4)
