"""The wheel for Windows, in a real Windows Python. The tests in inside/ run there themselves."""

import json
import os
import re
import shutil
import signal
import subprocess
from importlib.metadata import version

import pytest

from roideploy._core import native
from support import cli, scored, wine
from support.paths import DATA, ROOT
from support.wine import PYTHON, windows_path
from windows.environment import from_pypi

PACKAGES = PYTHON.parent / "Lib/site-packages"
LIBRARIES = PACKAGES / "roideploy/lib"


def succeeded(result):
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout.decode(errors="replace")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """The trained model and annotated pictures, on drive C."""
    folder = wine.FOLDER / "prefix/drive_c/Мои данные 数据"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return scored.make_shapes_folder(folder)


def test_the_libraries_need_nothing_that_windows_lacks():
    (wheel,) = (wine.BUILT / "dist").iterdir()
    assert wheel.name.endswith("-py3-none-win_amd64.whl")
    exports = {}
    for library in LIBRARIES.glob("*.dll"):
        tables = subprocess.check_output(["objdump", "-p", library], text=True)
        needed = re.findall(r"DLL Name: (.*)", tables)
        assert {name for name in needed if "api-ms-win-crt-" not in name} == {"KERNEL32.dll"}
        exports[library.name] = set(re.findall(r"^\s*\[ *\d+] (\w+)$", tables, re.MULTILINE))
    header = (ROOT / "kernels/include/roideploy/roideploy.h").read_text()
    assert exports == {
        "roideploy.dll": set(re.findall(r"^ROIDEPLOY_API [^(]*?(\w+)\(", header, re.MULTILINE)),
        "roideploy_ort.dll": {"RegisterCustomOps", "roideploy_set_interrupt_check"},
    }


@pytest.mark.parametrize("isa", native.info().cpu_isas)
def test_onnxruntime_runs_each_stored_node(isa):
    paths = (ROOT / "tests/production/run_stored_models.py", LIBRARIES / "roideploy_ort.dll")
    result = wine.wine(PYTHON, *map(windows_path, paths), variables={"ROIDEPLOY_CPU_ISA": isa})
    assert succeeded(result).startswith(f"{len([*DATA.glob('version-1/*.onnx')])} models")


def test_the_tests_inside(shapes):
    folder = shapes.model.parent
    cli.succeeds("quantize", shapes.model, "-o", folder / "linux.onnx", *shapes.options)
    scored.evaluated(folder, shapes.model, folder / "linux.onnx", *shapes.options)
    inside = ROOT / "tests/windows/inside"
    options = ("-q", "-p", "no:cacheprovider", "--confcutdir", windows_path(inside))
    variables = {"SHAPES": f"C:\\{folder.name}"}
    succeeded(
        wine.wine(PYTHON, "-m", "pytest", *options, windows_path(inside), variables=variables)
    )


@pytest.mark.parametrize("encoding", ["cp437", "cp932"])
def test_an_output_that_is_not_utf_8(encoding, shapes, tmp_path):
    shutil.copy(next(shapes.photos.iterdir()), tmp_path / "é 写真 ж.png")
    options = {"cwd": tmp_path, "variables": {"PYTHONIOENCODING": encoding}}
    printed = succeeded(
        wine.roideploy("detect", windows_path(shapes.model), ".", "-o", "out", **options)
    )
    assert "\\u5199" in printed or "\\xe9" in printed
    assert (tmp_path / "out/é 写真 ж.detected.jpg").is_file()
    assert "--features" in succeeded(wine.roideploy("bench", "--help", **options))


TRAINING = """
import torch, torchvision, roideploy
maps = torch.randn(1, 40, 90, 90, requires_grad=True)
rois = torch.rand(500, 5) * torch.arange(5) * 20
ours, theirs = (ops.roi_align(maps, rois, 7) for ops in (roideploy.ops, torchvision.ops))
gradients = [torch.autograd.grad(pooled.square().sum(), maps) for pooled in (ours, theirs)]
torch.testing.assert_close([ours, gradients[0]], [theirs, gradients[1]], atol=0.01, rtol=1e-3)
"""


def test_pytorch_trains_and_exports(shapes, tmp_path):
    packages = wine.FOLDER / "pytorch"
    if not packages.exists():
        names = ("torch", "torchvision", "onnxscript", "safetensors")
        from_pypi(
            packages, *(f"{name}=={version(name).partition('+')[0]}" for name in names), "--no-deps"
        )
        from_pypi(packages, "filelock", "fsspec", "jinja2", "networkx", "setuptools")
    # Wine cannot tell OpenMP how the cores are laid out.
    variables = {"PYTHONPATH": windows_path(packages), "KMP_AFFINITY": "disabled"}
    succeeded(wine.wine(PYTHON, "-c", TRAINING, variables=variables))
    example = windows_path(ROOT / "examples/shapes")
    source = (f"{example}\\model.py:build", "--weights", f"{example}\\weights.safetensors")
    succeeded(
        wine.roideploy("export", *source, "-o", "модель.onnx", cwd=tmp_path, variables=variables)
    )
    photo = next(shapes.photos.iterdir())
    cli.succeeds("verify", shapes.model, tmp_path / "модель.onnx", "--example", photo)


def start_long_run(shapes, folder):
    for n in range(500):
        os.link(next(shapes.photos.iterdir()), folder / f"{n}.png")
    command = ["wine", PYTHON, "-m", "roideploy_export", "detect", windows_path(shapes.model)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*command, ".", "-o", "out"], cwd=folder, env=wine.environment(), **pipes
    )


def assert_stopped_with_a_report(folder):
    report = json.loads((folder / "out/detections.json").read_text())
    assert 0 < len(report["images"]) < 500
    assert not report["info"]["is_complete"]
    assert not [*folder.rglob(".roideploy-*")]


def test_ctrl_c_keeps_what_was_found(shapes, tmp_path):
    """Wine gives SIGINT to the program as Windows' own event."""
    with start_long_run(shapes, tmp_path) as run:
        assert run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert b"interrupted" in run.communicate()[1]
    assert run.returncode == 130
    assert_stopped_with_a_report(tmp_path)


def test_a_reader_that_leaves_ends_the_run_quietly(shapes, tmp_path):
    with start_long_run(shapes, tmp_path) as run:
        assert run.stdout.readline()
        run.stdout.close()
        assert wine.complaints(run.stderr.read()) == []
    assert run.returncode == 141
    assert json.loads((tmp_path / "out/detections.json").read_text())["images"]
