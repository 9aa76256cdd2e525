"""The parts of `make test-gpu` that need no GPU and no build."""

import json
import os
import subprocess
import sys

import pytest

from device import build, table
from device.variants import VARIABLE
from roideploy_export._bench import pytorch
from support.paths import ROOT

# Hides the packages that a bare GPU machine lacks, and runs pytest.
BARE = """
import sys, pytest
from importlib.machinery import PathFinder
hidden = {"hotcoco", "hypothesis", "pycocotools", "rich", "safetensors", "skimage", "tensorrt_rtx"}
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_a_bare_machine_gets_what_it_can_run_and_the_names_of_the_rest(tmp_path):
    options = ["-p", "device.selection", f"--left-out={tmp_path / 'names'}", "--collect-only", "-q"]
    done = subprocess.run(
        [sys.executable, "-c", BARE, *options],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": "tests", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for kept in ("test_outputs[gpu-torch-", "test_a_seeded_mask_rcnn[cuda]", "needs_only_pytorch"):
        assert kept in done.stdout
    for dropped in ("[gpu-onnxruntime", "[torch-", "trt/", "trained", "test_bench_on_a_device"):
        assert dropped not in done.stdout
    left_out = "\n".join(json.loads((tmp_path / "names").read_text()))
    assert "test_agreement.py, for want of onnxruntime-gpu" in left_out
    assert "test_run_engines.py, for want of TensorRT" in left_out
    assert "test_same_detections.py, for want of skimage" in left_out


def test_the_table_shows_a_wrong_variant_and_says_that_it_is_a_rehearsal(monkeypatch, capsys):
    our_call = pytorch.our_call

    def spoilt(*arguments):
        call = our_call(*arguments)
        return lambda: call() + (os.environ.get(VARIABLE) == "lines")

    monkeypatch.setattr(pytorch, "our_call", spoilt)
    monkeypatch.setattr(table, "FORWARD", {"fpn-box": table.BOTH})
    monkeypatch.setattr(table, "BACKWARD", ["fpn-mask"])
    assert table.main("cpu") == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("REHEARSAL ON THE CPU")
    header, _, *cells = ([c.strip() for c in line.split("|")] for line in lines if line[:1] == "|")
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    wrong = [name for row in rows for name, cell in row.items() if cell == table.WRONG]
    assert wrong == ["lines"] * 4
    assert [bool(row["vectors"]) for row in rows[:4]] == [False, True] * 2
    assert [row["case"][:8] for row in rows if row["deterministic"]] == ["backward"] * 2
    assert all(float(row["torchvision"]) > 0 for row in rows)
    assert rows[-1]["case"].startswith("NMS")


def test_headers_that_were_not_brought_along(monkeypatch, tmp_path):
    monkeypatch.setattr(build, "BUILD", tmp_path)
    monkeypatch.setattr(build, "FOLDER", tmp_path / "gpu")
    monkeypatch.setitem(sys.modules, "rattler", None)
    monkeypatch.setenv("ROIDEPLOY_HIGHWAY_ROOT", str(tmp_path))
    monkeypatch.delenv("ROIDEPLOY_ONNXRUNTIME_ROOT", raising=False)
    with pytest.raises(SystemExit, match=r"(?s)of onnxruntime are not in .* bring that folder"):
        build.build([75])
