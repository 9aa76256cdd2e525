"""The commands on Windows, in a folder of drive C whose name has a space and other scripts."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import threading
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from PIL import Image

import roideploy
from roideploy_export._data_sets.formats.journal import Journal
from support import cli, graphs
from support.paths import DATA

SHAPES = Path(os.environ["SHAPES"])
MODEL, PHOTOS = SHAPES / "model.onnx", SHAPES / "photos"
ANNOTATED = ("--annotations", SHAPES / "truth.json", "--images", PHOTOS)


@pytest.fixture(autouse=True)
def folder(request, monkeypatch):
    (folder := SHAPES / f"結果 {abs(hash(request.node.name))}").mkdir()
    monkeypatch.chdir(folder)
    yield folder
    assert not [*folder.rglob(".roideploy-*")]


def precisions(path):
    content = json.loads(path.read_text())
    return [
        [own[kind]["AP"] for kind in ("bbox", "segm")] for own in content.get("models", [content])
    ]


def report(folder="out"):
    return json.loads(Path(folder, "detections.json").read_text())


def test_eval_and_quantize_give_linuxs_precision(folder):
    cli.succeeds("quantize", MODEL, "-o", folder / "int8.onnx", *ANNOTATED)
    cli.succeeds("eval", MODEL, folder / "int8.onnx", *ANNOTATED, "--json", "scores.json")
    found, wanted = precisions(folder / "scores.json"), precisions(SHAPES / "scores.json")
    assert min(wanted[1]) > 0.7
    assert found[0] == pytest.approx(wanted[0], abs=1e-4)
    assert found[1] == pytest.approx(wanted[1], abs=0.005)


def test_detect_finds_what_eval_then_scores(folder):
    cli.succeeds("detect", MODEL, PHOTOS, "-o", folder / "out")
    assert len([*folder.glob("out/*.detected.jpg")]) == len(report()["images"]) == 60
    own = ("--annotations", "out\\detections.json", "--images", PHOTOS)
    cli.succeeds("eval", MODEL, *own, "--json", "scores.json")
    assert precisions(folder / "scores.json")[0][0] > 0.99


@pytest.mark.parametrize("spelling", ["{}\\1?.png", "{}/1?.PNG", "C:/{}/1*.png"])
def test_wildcards_and_slashes(spelling):
    photos = PHOTOS.as_posix()[2:] if spelling.startswith("C:") else PHOTOS
    cli.succeeds("detect", MODEL, spelling.format(photos), "-o", "out", "--no-draw")
    assert 10 <= len(report()["images"]) <= 11


def test_wildcards_for_folders_and_photos_on_two_drives():
    Path("cameras/1").mkdir(parents=True)
    shutil.copy(PHOTOS / "1.png", "cameras/1")
    options = ("-o", "out", "--no-draw", "--annotations", SHAPES / "truth.json")
    cli.succeeds("detect", MODEL, "cameras\\*\\*.png", Path(__file__), *options)
    assert len(report()["images"]) == 1


def test_a_video_and_tiles():
    photo = Image.open(next(PHOTOS.iterdir())).resize((160, 128))
    with av.open("видео 1.mp4", "w") as film:
        stream = film.add_stream("mpeg4", 5, width=160, height=128)
        for frame in [*map(av.VideoFrame.from_image, [photo] * 3), None]:
            film.mux(stream.encode(frame))
    cli.succeeds("detect", MODEL, Path("видео 1.mp4").absolute(), "-o", "out")
    assert len(report()["images"]) == 3
    assert Path("out/видео 1.detected.mp4").stat().st_size
    Image.fromarray(np.tile(photo, (3, 3, 1))).save("large.tif")
    cli.succeeds("detect", MODEL, "large.tif", "--tile", 128, "-o", "tiles")
    assert len(report("tiles")["annotations"]) >= 9


def test_the_other_commands(folder):
    assert "roideploy_ort.dll" in cli.succeeds("info").out
    assert "triangle" in cli.succeeds("info", MODEL).out
    example = ("--example", next(PHOTOS.iterdir()))
    cli.succeeds("convert", MODEL, "--portable", "-o", "portable.onnx", *example)
    cli.succeeds("verify", MODEL, folder / "portable.onnx", *example)
    assert "box head" in cli.succeeds("bench", MODEL, "--seconds", 0, *example).out
    assert "speed-up" in cli.succeeds("bench", "--features", "1x8x9x9", "--seconds", 0).out
    assert "TensorRT is not installed" in cli.fails("engine", MODEL, "-o", "m.engine")
    assert "there is no model file" in cli.fails("eval", "C:\\none.onnx", *ANNOTATED)
    cli.succeeds("triton", MODEL, "-o", "models", "--takes", "photos")
    assert Path("models/model/1/model.onnx").is_file()
    assert "give --takes photos" in cli.fails("triton", MODEL, "-o", "others")
    assert "needs Linux" in cli.fails("triton", "--serve", "models")
    assert "cannot be both" in cli.fails(
        "eval", MODEL, *ANNOTATED, "--json", "s.png", "--plot", "S.PNG"
    )


def test_a_model_with_a_data_file_is_replaced_whole():
    onnx.save(onnx.load(MODEL), "given.onnx", save_as_external_data=True, location="given.data")
    for _ in range(2):
        cli.succeeds("convert", "given.onnx", "--portable", "-o", "m.onnx")
    assert len(roideploy.Detector("m.onnx")(next(PHOTOS.iterdir()))["boxes"])
    assert sorted(os.listdir()) == ["given.data", "given.onnx", "m.onnx", "m.onnx.data"]


def test_an_output_that_stays_open_is_kept_and_one_that_is_soon_closed_is_replaced():
    Path("m.onnx").write_text("old")
    command = ("convert", MODEL, "--portable", "--no-verify", "-o", "m.onnx")
    with open("m.onnx") as held:
        assert "cannot write m.onnx: a program has m.onnx open" in cli.fails(*command)
        assert held.read() == "old"
        threading.Timer(0.7, held.close).start()
        cli.succeeds(*command)
    assert onnx.load("m.onnx").graph.node


@contextlib.contextmanager
def reading(path, shared):
    """Yields whether it could be opened, while others may read (1), write (2) and delete (4)."""
    kernel = ctypes.WinDLL("kernel32")
    handle = kernel.CreateFileW(str(path), ctypes.c_uint(0x80000000), shared, None, 3, 0, None)
    yield handle != -1
    kernel.CloseHandle(handle)


def test_a_scanner_that_shares_everything_also_holds_a_file():
    command = ("detect", MODEL, PHOTOS / "1.png", "-o", "out", "--no-draw")
    cli.succeeds(*command)
    with reading("out/detections.json", shared=7):
        assert "a program has detections.json open" in cli.fails(*command)


def test_no_reader_can_lock_the_journal_or_fail_a_finished_run(folder):
    journal = Journal(folder, {})
    journal.add(0, {}, [])
    with reading(journal.path, shared=1) as is_open:
        assert not is_open
        journal.add(1, {}, [])
    journal.close()
    with open(journal.path), pytest.warns(UserWarning, match="left over"):
        journal.remove()


@pytest.mark.parametrize(
    "name", ["ab:c.onnx", "what?.onnx", "nul", "CON.onnx", "m.onnx.", "aux\\m.onnx", "a|b\\m.onnx"]
)
def test_a_name_that_windows_forbids(name):
    assert "Windows" in cli.fails("convert", MODEL, "--portable", "--no-verify", "-o", name)
    assert not os.listdir()


def test_a_class_whose_name_is_no_files():
    model = onnx.load(DATA / "version-3/mmrotate/model.onnx")
    (names,) = (entry for entry in model.metadata_props if entry.key.endswith("class_names"))
    names.value = json.dumps(["a:b", "a?b"])
    onnx.save(model, "m.onnx")
    shutil.copy(next(PHOTOS.iterdir()), "a.png")
    cli.succeeds("detect", "m.onnx", "a.png", "-o", "out")
    assert {file.name for file in Path("out").glob("*.txt")} == {"Task1_a_b.txt", "Task1_a_b.2.txt"}


def test_ctrl_c_stops_a_long_kernel():
    attributes = {"output_height": 64, "output_width": 64, "sampling_ratio": 256}
    inputs = [
        np.ones((1, 1, 999, 999), "f"),
        np.tile(np.float32([0, 500, 500, 900, 900, 1]), (999, 1)),
    ]
    session = roideploy.session(graphs.one_node("RoIAlignRotated", attributes, inputs))
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, graphs.feeds(inputs))
