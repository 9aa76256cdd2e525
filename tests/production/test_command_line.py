import json
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image

from roideploy_export._cli import make_parser
from support import cli

COMMANDS = [
    "export",
    "engine",
    "detect",
    "eval",
    "quantize",
    "tune",
    "convert",
    "verify",
    "triton",
    "bench",
    "info",
]
SLOW = """
import pathlib, time, torch

class Slow(torch.nn.Module):
    def forward(self, x):
        pathlib.Path("started").touch()
        time.sleep(600)

def build():
    return Slow(), torch.ones(1)
"""


def test_help_imports_nothing_heavy():
    code = (
        "import sys, contextlib; from roideploy_export._cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "print({'numpy', 'onnx', 'torch', 'rich', 'onnxruntime'} & {*sys.modules})"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(f"    {command} " in printed for command in COMMANDS)
    assert printed.endswith("set()\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_a_misspelt_flag(command):
    assert f"usage: roideploy {command}" in cli.succeeds(command, "--help").out
    assert "See 'roideploy" in cli.fails(command, "--outptu", "x")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_file_behind(number, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    command = [
        sys.executable,
        "-B",
        "-m",
        "roideploy_export",
        "export",
        "slow.py:build",
        "-o",
        "new/m.onnx",
    ]
    # A shell starts background jobs with Ctrl-C ignored.
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "started").exists() and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(number)
    assert (process.communicate()[1], process.returncode) == ("roideploy: interrupted\n", 130)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["slow.py", "started"]


def test_a_read_only_folder_is_refused_before_any_work(tmp_path, monkeypatch):
    def refuse(*_, **__):  # permissions do not stop the superuser
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("os.mkdir", refuse)
    (tmp_path / "slow.py").write_text(SLOW)
    message = cli.fails("export", f"{tmp_path}/slow.py:build", "-o", tmp_path / "m.onnx")
    assert message == f"roideploy: error: cannot write {tmp_path}/m.onnx: Permission denied"


def test_bench(tmp_path):
    shape = ("--features", "2x49x20x30", "--boxes", "5", "--seconds", "0")
    files = ("--json", tmp_path / "r.json", "--plot", tmp_path / "r.png")
    names = ("fpn-box", "roi-pool", "ps-pool", "deform", "crop", "rotated")
    assert "least speed-up" in cli.succeeds("bench", *names, *shape, *files).out
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [len(result["peers_ms"]) for result in results] == [3, 3, 1, 1, 1, 1]
    assert all(
        r["speedup"] == min(r["peers_ms"].values()) / r["ms"] and r["floor_ms"] > 0 for r in results
    )
    assert Image.open(tmp_path / "r.png").width > 500
    assert "torchvision" in cli.succeeds("bench", "fpn-box", *shape, "--backward").out
    assert "channels-last" in cli.succeeds("bench", *shape, "--layouts").out
    assert "there is no workload 'fast'" in cli.fails("bench", "fast")


def test_bench_of_a_deformable_convolution(tmp_path):
    command = ("bench", "conv-64", "--features", "2x20x9x11", "--seconds", "0")
    cli.succeeds(*command, "--json", tmp_path / "r.json")
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert result["peers_ms"].keys() == {"torchvision", "onnxruntime", "openvino"}
    assert result["floor_ms"] > 0
    assert "torchvision" in cli.succeeds(*command, "--backward").out
    assert "channels-last" in cli.succeeds(*command, "--layouts").out
    assert "conv-64 has no boxes" in cli.fails(*command, "--boxes", "5")


def test_bench_of_deformable_attention(tmp_path):
    command = ("bench", "attention-encoder", "--features", "2x20x9x11", "--seconds", "0")
    cli.succeeds(*command, "--json", tmp_path / "r.json")
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert result["peers_ms"].keys() == {"pytorch", "onnxruntime", "openvino"}
    assert "pytorch" in cli.succeeds(*command, "--backward").out
    assert "float16" in cli.succeeds(*command, "--layouts").out


@pytest.mark.gpu
def test_bench_on_a_device():
    printed = cli.succeeds("bench", "fpn-mask", "--device", "cuda", "--seconds", "0.1").out
    assert all(f"fpn-mask in {host}" in printed for host in ("ONNX Runtime", "PyTorch", "TensorRT"))


def test_every_argument_has_its_help():
    commands = make_parser()._subparsers._group_actions[0].choices
    assert list(commands) == COMMANDS
    assert not [
        (n, a.dest) for n, parser in commands.items() for a in parser._actions if not a.help
    ]
