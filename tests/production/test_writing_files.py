"""The one way in which every command writes a file."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

from roideploy_export._io.files import expect_distinct, staged, write_file
from support import cli
from support.paths import ROOT

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def mode_of(path):
    return os.stat(path).st_mode & 0o777


def test_links_and_modes_stay():
    Path("store").mkdir()
    Path("store/old").touch(0o600)
    Path("store/link").symlink_to("old")
    with staged("store/link") as draft:
        draft.write_text("new")
        draft.with_name("old.data").write_text("weights")
    assert Path("store/link").is_symlink()
    assert (Path("store/link").read_text(), mode_of("store/link")) == ("new", 0o600)
    assert mode_of("store/old.data") == 0o600
    assert sorted(os.listdir("store")) == ["link", "old", "old.data"]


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


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize("command", ["convert", "triton", "engine"])
def test_what_is_made_from_a_model_is_no_more_readable(command, mode):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 16]> g (float[3] x) => (float[3] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(3, "f"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    os.chmod("m.data", mode)
    cache = ["--timing-cache", "out/cache"] if command == "engine" else []
    cli.succeeds(command, "m.onnx", "-o", "out/made", *cache)
    written = [path for path in Path("out").rglob("*") if path.is_file()]
    assert {mode_of(path) & 0o666 for path in written} == {mode}


@pytest.mark.usefixtures("usual_umask")
def test_private_weights_give_a_private_export_even_over_a_public_file():
    shutil.copyfile(ROOT / "examples/shapes/weights.safetensors", "w.safetensors")
    os.chmod("w.safetensors", 0o600)
    Path("m.onnx").touch()
    source = [f"{ROOT}/examples/shapes/model.py:build", "--weights", "w.safetensors"]
    cli.succeeds("export", *source, "-o", "m.onnx", "--exporter", "torchscript", "--no-check")
    assert mode_of("m.onnx") == 0o600


@pytest.mark.usefixtures("usual_umask")
def test_a_private_model_is_quantised_to_a_private_one():
    shutil.copyfile(ROOT / "tests/data/version-1/detector/model.onnx", "m.onnx")
    os.chmod("m.onnx", 0o600)
    photos = ["--images", ROOT / "examples/shapes"]
    cli.succeeds("quantize", "m.onnx", "-o", "int8.onnx", *photos, "--no-check")
    assert mode_of("int8.onnx") == 0o600


@pytest.mark.parametrize("refused", ["m.onnx", "m.onnx.data", "new.txt"])
def test_files_that_go_together_are_all_replaced_or_none(refused, tmp_path):
    old = {"m.onnx": "old graph", "m.onnx.data": "old weights"}
    for name, text in old.items():
        (tmp_path / name).write_text(text)
    replace = Path.replace

    def failing(file, place):
        if (file.name, place) == (refused, tmp_path / refused):
            raise PermissionError(errno.EACCES, "Access denied")
        return replace(file, place)

    def write():
        with staged(tmp_path / "m.onnx") as draft:
            for name in (*old, "new.txt"):
                draft.with_name(name).write_text("new")

    with (
        mock.patch.object(Path, "replace", failing),
        pytest.raises(PermissionError, match="denied"),
    ):
        write()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == old
    write()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"] * 3


def test_old_weights_that_cannot_be_put_back_are_kept_and_named(tmp_path):
    (tmp_path / "m.onnx.data").write_text("old weights")
    replace = Path.replace

    def failing(file, place):
        if place.name.startswith("m.onnx"):
            raise OSError(errno.EIO, "Input/output error")
        return replace(file, place)

    def write():
        with staged(tmp_path / "m.onnx") as draft:
            draft.touch()
            draft.with_name("m.onnx.data").touch()

    with mock.patch.object(Path, "replace", failing), pytest.raises(OSError, match="rename") as got:
        write()
    (kept,) = tmp_path.iterdir()
    assert kept.read_text() == "old weights"
    assert f"rename {kept} to m.onnx.data" in str(got.value)
