"""Each way to install, into a clean environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import torch

from support.paths import ROOT, built

# These test the way from the sources to a package. Other tests have the optimised code.
QUICK = "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0 -DHWY_COMPILE_ONLY_STATIC"
QUICK_NVCC = "--Ofast-compile=max"  # which older releases lack
MODEL = """
import torch, torchvision

def build():
    return torchvision.ops.RoIAlign(2, 1.0, 1, True), (torch.zeros(1, 1, 4, 4), torch.zeros(1, 5))
"""
INFER = """
import numpy as np, roideploy
ramp = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
feeds = {"input": ramp, "rois": np.float32([[0, 1, 1, 3, 3]])}
print(roideploy.__file__, roideploy.session("m.onnx").run(None, feeds)[0].ravel().tolist())
"""


def run(*command, cwd=None, **environment):
    result = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:]
    return result.stdout


def install_and_use(folder, *requirement, **environment):
    """Returns what `roideploy info` says with only the base install."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python, command = folder / "env/bin/python", folder / "env/bin/roideploy"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        *requirement,
        cwd=folder,
        **environment,
    )
    facts = json.loads(run(command, "info", "--json"))
    assert facts["packages"]["torch"] is None

    # PyTorch is gigabytes, so it and ONNX Runtime are borrowed.
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    (folder / "model.py").write_text(MODEL)
    assert "1 RoIAlign" in run(
        command, "export", "model.py:build", "-o", "m.onnx", "--exporter", "torchscript", cwd=folder
    )
    assert (
        run(python, "-c", INFER, cwd=folder)
        == f"{packages}/roideploy/__init__.py [5.0, 6.0, 9.0, 10.0]\n"
    )
    return facts


def test_a_wheel_from_the_sdist_with_local_headers_and_no_nvcc(tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    folder = os.path.dirname(shutil.which("nvcc") or "/")
    hidden = f"-Ccmake.define.CMAKE_IGNORE_PATH={folder};/usr/local/cuda;/usr/local/cuda/bin"
    local = {
        f"ROIDEPLOY_{name.upper()}_ROOT": str(built(f"release/headers/{name}"))
        for name in ("highway", "onnxruntime")
    }
    pip = [sys.executable, "-m", "pip", "wheel", "-v", "--no-deps", "--no-cache-dir", QUICK]
    log = run(*pip, hidden, f"-Cbuild-dir={tmp_path}/build", sdist, cwd=tmp_path, **local)
    assert "nvcc was not found, so only the CPU kernels are built" in " ".join(log.split())
    assert (tmp_path / "build/CMakeCache.txt").exists()
    assert not (tmp_path / "build/headers").exists()  # nothing was downloaded
    (wheel,) = tmp_path.glob("roideploy-*-py3-none-*.whl")
    assert {"roideploy/py.typed", "roideploy_export/py.typed"} <= {
        *zipfile.ZipFile(wheel).namelist()
    }
    assert install_and_use(tmp_path, wheel)["cuda_architectures"] == []


def test_cuda_is_turned_off_from_the_environment(tmp_path):
    headers = [
        f"-DROIDEPLOY_{name.upper()}_ROOT={built(f'release/headers/{name}')}"
        for name in ("highway", "onnxruntime")
    ]
    log = run("cmake", "-S", ROOT, "-B", tmp_path, *headers, ROIDEPLOY_CUDA="OFF")
    assert "ROIDEPLOY_CUDA is off, so only the CPU kernels are built" in log


def test_a_git_url_for_one_architecture(tmp_path):
    nvcc = shutil.which("nvcc")
    is_new = nvcc and QUICK_NVCC.partition("=")[0] in run(nvcc, "--help")
    variables = {"ROIDEPLOY_CUDA_ARCHITECTURES": "86", "CUDAFLAGS": QUICK_NVCC if is_new else ""}
    facts = install_and_use(tmp_path, "--no-cache-dir", QUICK, f"git+{ROOT.as_uri()}", **variables)
    assert facts["cuda_architectures"] == ["sm_86"]


def test_cmake_install(tmp_path):
    run("cmake", "--install", built("asan"), "--prefix", tmp_path / "prefix")
    assert list(tmp_path.glob("prefix/lib*/libroideploy_ort.so"))
    flags = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Werror -pedantic -fsanitize=address"
    run(
        "cmake",
        "-S",
        ROOT / "examples/c",
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
        flags,
    )
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/pool") == "5 6 9 10\n"
