import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import roideploy
from support import graphs
from support.paths import ROOT, built


@pytest.mark.filterwarnings("ignore")
def test_the_cpp_example():
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    Path("libonnxruntime.so.1").symlink_to(runtime)
    headers = next(built("release/headers/onnxruntime").rglob("onnxruntime_cxx_api.h")).parent
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-isystem", headers, "-Wl,-rpath,$ORIGIN"]
    subprocess.run(
        ["c++", *flags, ROOT / "examples/cpp/main.cc", runtime, "-o", "pool"], check=True
    )
    attributes = {"output_height": 2, "output_width": 2, "sampling_ratio": 1, "aligned": 1}
    model = graphs.one_node(
        "RoIAlign", attributes, [np.zeros((1, 1, 4, 4), np.float32), np.zeros((1, 5), np.float32)]
    )
    for index, name in enumerate(["features", "rois"]):
        model.graph.input[index].name = model.graph.node[0].input[index] = name
    onnx.save(model, "m.onnx")
    assert subprocess.check_output(["./pool", roideploy.ort_library_path(), "m.onnx"]).split() == [
        b"5",
        b"6",
        b"9",
        b"10",
    ]
