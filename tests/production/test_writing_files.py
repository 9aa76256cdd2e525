"""The one way in which every command writes a file."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from roideploy_export._io.files import expect_distinct, staged, write_file
from support import cli


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mode_of(path):
    return os.stat(path).st_mode & 0o777


def test_links_and_modes_stay():
    Path("store").mkdir()
    Path("store/old").touch(0o600)
    Path("link").symlink_to("store/old")
    with staged("link") as draft:
        draft.write_text("new")
        draft.with_name("old.data").write_text("weights")
    assert Path("link").is_symlink()
    assert (Path("link").read_text(), mode_of("link")) == ("new", 0o600)
    assert mode_of("store/old.data") == 0o600
    assert sorted(os.listdir("store")) == ["old", "old.data"]


@pytest.mark.parametrize("output", ["missing/../in", "./in", "soft", "hard", "here/in"])
def test_an_input_under_another_name(output):
    Path("in").touch()
    Path("soft").symlink_to("in")
    Path("hard").hardlink_to("in")
    Path("here").symlink_to(".")
    expect_distinct("other", "in", None)
    with pytest.raises(ValueError, match="is also an input"):
        expect_distinct(output, None, "in")


@pytest.mark.parametrize("path", ["file/below", "x" * 300, "loop"])
def test_an_error_names_the_output(path):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    with pytest.raises(OSError, match=f"^cannot write {path}: "):
        write_file(path, b"")
    assert sorted(os.listdir()) == ["file", "loop"]


@pytest.mark.parametrize("command", ["convert", "verify", "triton"])
def test_a_model_and_its_data_as_links_into_one_folder(command):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 16]>'
        "g (float[1,3,16,16] x, float[k,4] b, int64[k] i) => (float[k,8,1,1] y)"
        "{ f = Conv(x, w) y = RoiAlign(f, b, i) }"
    )
    model.graph.node[1].name = "a\x1b[31m"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((8, 3, 3, 3), "f"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    Path("blobs").mkdir()
    Path("snapshot").mkdir()
    for name, blob in (("m.onnx", "aa"), ("m.data", "bb")):
        Path(name).rename(f"blobs/{blob}")
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    rest = ["snapshot/m.onnx"] if command == "verify" else ["-o", "out"]
    assert "\x1b" not in cli.succeeds(command, "snapshot/m.onnx", *rest).out
    if command == "triton":
        (served,) = Path("out").rglob("model.onnx")
        assert onnx.numpy_helper.to_array(onnx.load(served).graph.initializer[0]).sum() == 216
