"""`roideploy detect` on folders and videos, and when things go wrong."""

import errno
import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import av
import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from roideploy import Detector
from roideploy._detector import fonts
from roideploy_export._io import files
from support import cli, constant_detector

COMMAND = [sys.executable, "-m", "roideploy_export", "detect", "model.onnx"]
NAMES = ["__background__", "cat", "dog"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    constant_detector.save(names=NAMES)


def photo(path, size=(128, 64), level=200):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (level,) * 3).save(path)


def detect(*arguments):
    return cli.run("detect", "model.onnx", *arguments, "-o", "out")


def report():
    return json.loads(Path("out/detections.json").read_text())


def reported():
    return [image["file_name"] for image in report()["images"]]


def data_set(names, ids, categories):
    """Each photo has its own size, so that a wrong id scores nothing."""
    images, annotations = [], []
    for n, (name, key) in enumerate(zip(names, ids, strict=True), 1):
        photo(f"in/{name}", (32 * n, 64))
        images.append({"id": key, "file_name": name, "width": 32 * n, "height": 64})
        for category, (x1, y1, x2, y2) in zip(
            categories, constant_detector.BOXES.tolist(), strict=True
        ):
            box = [x1 * n / 4, y1, (x2 - x1) * n / 4, y2 - y1]
            facts = {"image_id": key, "category_id": category, "bbox": box, "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "area": box[2] * box[3]} | facts)
    named = [{"id": key, "name": name} for key, name in zip(categories, NAMES[1:], strict=True)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": named}
    Path("truth.json").write_text(json.dumps(content))


def average_precision():
    truth = COCO("truth.json")
    scorer = COCOeval(truth, truth.loadRes("out/coco_results.json"), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[0]


def test_numeric_names_are_the_ids():
    data_set([f"{n}.jpg" for n in range(1, 13)], range(1, 13), [1, 2])
    assert detect("in").code == 0
    assert average_precision() == pytest.approx(1)
    assert {image["id"]: image["file_name"] for image in report()["images"]}[10] == "in/10.jpg"


def test_an_annotation_file_gives_the_ids_of_images_and_classes():
    data_set(["b/x.png", "a/x.png", "1.png"], [70, 5, 0], [18, 3])
    photo("in/other.png")
    result = detect("in", "--annotations", "truth.json")
    assert "Skipped in/other.png: it is not in truth.json" in result.out
    assert average_precision() == pytest.approx(1)
    assert "has none of these photos" in detect("in/other.png", "--annotations", "truth.json").err
    constant_detector.save(names=["bg", "ant", "bee"])
    assert "none of the model's classes" in detect("in", "--annotations", "truth.json").err
    assert "is not an annotation file" in detect("in", "--annotations", "in/1.png").err


def test_links_are_followed_and_the_rest_is_named():
    for name in ("in/a.png", "elsewhere/b.png", "in/.hidden/c.png"):
        photo(name)
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    Path("in/gone.png").symlink_to("nothing.png")
    for n in range(30):
        Path(f"in/note {n}.txt").touch()
    result = detect("in")
    assert reported() == ["in/a.png", "in/linked/b.png"]
    assert (result.code, result.err) == (1, "roideploy: error: there is no image in/gone.png\n")
    assert "Skipped in/.hidden: it is hidden" in result.out
    assert "Skipped 12 more" in result.out
    assert len(report()["info"]["skipped"]) == 32


def test_grey_and_four_channel_models():
    Image.new("RGBA", (30, 20), (51, 51, 51, 255)).save("a.png")
    for channels, mean in ((1, 0.2), (4, 0.4)):
        constant_detector.save(channels=channels)
        assert detect("a.png").code == 0
        assert report()["annotations"][1]["score"] == pytest.approx(mean, abs=1e-4)


def test_a_picture_that_cannot_be_written_costs_nothing_else():
    for name, size in (("a.png", (9, 9)), ("é" * 125 + ".png", (9, 9)), ("wide.png", (66_000, 9))):
        photo(f"in/{name}", size)
    Path("out/a.detected.jpg").mkdir(parents=True)
    result = detect("in")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "cannot write out/a.detected.jpg" in result.err
    assert len(reported()) == len(list(Path("out").glob("*.jpg"))) == 3


def test_a_full_disk_leaves_the_old_picture_whole():
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 128, 3), "u1")).save("a.png")
    detect("a.png")
    whole = Path("out/a.detected.jpg").read_bytes()
    Path("out/detections.json").unlink()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2,) * 2)

    result = subprocess.run([*COMMAND, "a.png", "-o", "out"], preexec_fn=limit, capture_output=True)
    assert b"cannot write out/a.detected.jpg: File too large" in result.stderr
    assert Path("out/a.detected.jpg").read_bytes() == whole
    assert reported() == ["a.png"]
    assert not list(Path().rglob(".roideploy*"))


def test_a_report_that_finds_no_room_goes_elsewhere(monkeypatch, tmp_path):
    def make_durable(draft, replaced):
        if draft.suffix == ".json" and replaced.parent.name == "out":
            raise OSError(errno.ENOSPC, "No space left on device")

    photo("a.png")
    monkeypatch.setattr(files, "_make_durable", make_durable)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    message = cli.fails("detect", "model.onnx", "a.png", "-o", "out")
    (rescued,) = tmp_path.glob("roideploy-detections-*/detections.json")
    assert f"No space left on device. The detections are in {rescued.parent}" in message


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_results_so_far(number, monkeypatch):
    def detect_until_c(detector, pixels, call=Detector.__call__):
        if len(pixels) == 3:
            os.kill(os.getpid(), number)
        return call(detector, pixels)

    for height, name in enumerate("abcd", 1):
        photo(f"in/{name}.png", (9, height))
    monkeypatch.setattr(Detector, "__call__", detect_until_c)
    before = signal.signal(
        number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    )
    result = detect("in")
    signal.signal(number, before)
    assert (result.code, result.err) == (130, "roideploy: interrupted\n")
    assert (reported(), report()["info"]) == (["in/a.png", "in/b.png"], {"is_complete": False})
    assert not list(Path().rglob(".roideploy*"))


def test_its_lines_go_where_they_are_redirected_and_stay_text():
    photo("in/a\x1b[31m\n.png")
    screen, terminal = pty.openpty()
    options = {"stdout": subprocess.PIPE, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    lines = subprocess.run([*COMMAND, "in", "-o", "out"], **options).stdout.splitlines()
    assert lines[0].startswith(rb"in/a\x1b[31m\n.png: 2 detections, 2 drawn")
    assert b"Detecting" in os.read(screen, 2**16)


def test_names_in_any_script_are_drawn_apart(monkeypatch):
    def drawn(name):
        constant_detector.save(names=["bg", name, name])
        detect("a.png")
        return Path("out/a.detected.jpg").read_bytes()

    photo("a.png", (400, 200))
    names = ["Bär", "Bür", "кот", "кит", "猫", "犬", "a\nb", "a\nc"]
    assert len({drawn(name) for name in names}) == len(names)
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    monkeypatch.setattr(fonts, "_font_files", lambda: [Path("a.png"), font])
    assert fonts.lettering.__wrapped__("Ba\u0308r кот") == ("Bär кот", font)
    with pytest.warns(UserWarning, match="no font here has all the letters of é猫"):
        assert fonts.lettering.__wrapped__("é猫") == ("é[732B]", font)


def save_video(path, levels, ticks, rotation=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("png", 10)
        stream.width, stream.height, stream.pix_fmt = 131, 65, "rgb24"
        if rotation:
            stream.set_display_rotation(rotation)
        for level, tick in zip(levels, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(np.full((65, 131, 3), level, np.uint8), "rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def frames_of(path):
    with av.open(path) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode()]


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_video(rotation):
    save_video("clip.mov", [51, 102, 204], [0, 1, 5], rotation)
    result = detect("clip.mov")
    assert "clip.mov: 6 detections, 4 drawn in out/clip.detected.mp4" in result.out
    size = (131, 65) if rotation else (65, 131)
    assert [(i["frame"], i["time"], (i["height"], i["width"])) for i in report()["images"]] == [
        (0, 0, size),
        (1, 0.1, size),
        (2, 0.5, size),
    ]
    assert_allclose([a["score"] for a in report()["annotations"][1::2]], [0.2, 0.4, 0.8], atol=1e-3)
    times, pictures = zip(*frames_of("out/clip.detected.mp4"), strict=True)
    assert_allclose(times, [0, 0.1, 0.5])
    assert_allclose(
        [picture[-1, 0] for picture in pictures], [[51] * 3, [102] * 3, [204] * 3], atol=9
    )
    assert np.ptp(pictures[0][size[0] // 2, size[1] // 4]) > 40  # the colour of a mask


def test_a_video_that_is_stopped_or_is_none(monkeypatch):
    def detect_until_white(detector, pixels, call=Detector.__call__):
        if np.min(pixels) == 255:
            raise KeyboardInterrupt
        return call(detector, pixels)

    save_video("clip.mov", [0, 9, 255, 9], range(4))
    Path("list.mp4").write_text("ffconcat version 1.0\nfile clip.mov\n")
    monkeypatch.setattr(Detector, "__call__", detect_until_white)
    result = detect("list.mp4", "clip.mov")
    assert result.code == 130
    assert "cannot read list.mp4" in result.err
    assert len(frames_of("out/clip.detected.mp4")) == len(reported()) == 2
