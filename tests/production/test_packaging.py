"""Each way to install, into a clean environment outside the checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import tomllib
import torch
from PIL import Image

from support import stored
from support.paths import DATA, ROOT, built

# These test the way from the sources to a package. Other tests have the optimised code.
QUICK = "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0 -DHWY_COMPILE_ONLY_STATIC"
QUICK_NVCC = "--Ofast-compile=max"  # which older releases lack
USUAL_TOOLKITS = ["/usr", "/usr/local", "/usr/local/cuda", "/opt/cuda"]
AUDITWHEEL = [sys.executable, "-m", "auditwheel"]
CMAKE_FILES = ("config", "config-version", "targets", "targets-release")
# What is imported only where it is already: in a framework's environment, or inside Triton.
GUESTS = ["detectron2", "omegaconf", "mmcv", "mmdet", "mmengine", "mmrotate"]
GUESTS += ["triton_python_backend_utils"]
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
DETECTOR = DATA / "version-1/detector"
DETECT = """
import sys, numpy as np, roideploy
np.savez("found.npz", **roideploy.Detector(sys.argv[1])("photo.png"))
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


def assert_is_manylinux(wheel):
    shown = " ".join(run(*AUDITWHEEL, "show", wheel).split())
    assert 'is consistent with the following platform tag: "manylinux_' in shown


def repaired(wheel):
    """auditwheel must find nothing that a manylinux system lacks, and so copy in no library."""
    assert_is_manylinux(wheel)
    tools = f"{ROOT}/.venv/tools/bin:{os.environ['PATH']}"  # for patchelf
    run(*AUDITWHEEL, "repair", "--wheel-dir", wheel.parent / "repaired", wheel, PATH=tools)
    (result,) = wheel.parent.glob("repaired/roideploy-*-py3-none-manylinux_*.whl")
    assert files_of(result) == files_of(wheel)
    return result


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.endswith("/")}


def install_and_use(folder, *requirement, **environment):
    """Returns what `roideploy info` says with only the base install."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python, command = folder / "env/bin/python", folder / "env/bin/roideploy"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(*install, *requirement, cwd=folder, **environment)
    facts = json.loads(run(command, "info", "--json"))
    assert facts["packages"]["torch"] is None

    # The rest is borrowed, since it is large. A detector gets only ONNX Runtime.
    (packages,) = folder.glob("env/lib/*/site-packages")
    ours = Path(torch.__file__).parents[1]
    (packages / "onnxruntime").symlink_to(ours / "onnxruntime")
    photo, expected = stored.results(DETECTOR)
    Image.fromarray(photo).save(folder / "photo.png")
    run(python, "-c", DETECT, DETECTOR / "model.onnx", cwd=folder)
    np.testing.assert_allclose(
        np.load(folder / "found.npz")["boxes"], expected["boxes"], **stored.POSITIONS
    )
    run(command, "detect", DETECTOR / "model.onnx", "photo.png", "-o", "results", cwd=folder)
    assert list(folder.glob("results/photo.detected.*"))

    (packages / "borrowed.pth").write_text(str(ours))
    (folder / "model.py").write_text(MODEL)
    assert "1 RoIAlign" in run(
        command, "export", "model.py:build", "-o", "m.onnx", "--exporter", "torchscript", cwd=folder
    )
    assert (
        run(python, "-c", INFER, cwd=folder)
        == f"{packages}/roideploy/__init__.py [5.0, 6.0, 9.0, 10.0]\n"
    )
    return facts


def folders_with_nvcc():
    toolkits = [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))), *USUAL_TOOLKITS]
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits)]
    return [folder for folder in folders if Path(folder, "nvcc").exists()]


def test_a_wheel_from_the_sdist_with_local_headers_and_no_nvcc(tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    hidden = "-Ccmake.define.CMAKE_IGNORE_PATH=" + ";".join(folders_with_nvcc())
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
    tracked = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    sources = set(re.findall(r"^(?:python|export)/(.*)", tracked, re.MULTILINE))
    assert sources <= files_of(wheel)
    assert {re.sub(r"-[\d.]+dist-info", ".info", name) for name in files_of(wheel) - sources} == {
        *(f"roideploy.info/{name}" for name in ("METADATA", "RECORD", "WHEEL", "entry_points.txt")),
        *(f"roideploy.info/licenses/{name}" for name in ("LICENSE", "NOTICE")),
        *(f"roideploy/lib/lib{name}.so" for name in ("roideploy", "roideploy_ort")),
        *(f"roideploy/lib/cmake/roideploy/roideploy-{name}.cmake" for name in CMAKE_FILES),
        "roideploy/include/roideploy/roideploy.h",
    }
    assert install_and_use(tmp_path, repaired(wheel))["cuda_architectures"] == []


def test_the_cuda_libraries_pass_auditwheel(tmp_path):
    """The wheel above has none, so those of this environment are packed as one."""
    libraries = sorted(built("release/lib").glob("libroideploy*.so"))
    assert len(libraries) >= 2
    wheel = tmp_path / f"roideploy-0-py3-none-linux_{os.uname().machine}.whl"
    names = {f"roideploy/lib/{library.name}": library for library in libraries}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, library in names.items():
            archive.write(library, name)
        archive.writestr("roideploy-0.dist-info/WHEEL", "Root-Is-Purelib: false\n")
        archive.writestr("roideploy-0.dist-info/RECORD", "".join(f"{name},,\n" for name in names))
    assert_is_manylinux(wheel)


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {re.match(r"[\w-]+", line)[0] for lines in lists for line in lines}
    imported = set()
    for path in (*ROOT.glob("python/**/*.py"), *ROOT.glob("export/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "hotcoco" in imported
    owners = packages_distributions()
    for module in imported - {"roideploy", "roideploy_export", *sys.stdlib_module_names, *GUESTS}:
        assert declared & {name.lower().replace("_", "-") for name in owners[module]}, module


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
