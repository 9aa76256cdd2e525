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

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from roideploy import Detections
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
    assert "only the model has 'ant', 'bee'" in detect("in", "--annotations", "truth.json").err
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
        constant_detector.save(channels=channels, loader="raw" if channels == 4 else "any")
        assert detect("a.png").code == 0
        assert report()["annotations"][1]["score"] == pytest.approx(mean, abs=1e-4)


def test_a_picture_that_cannot_be_written_costs_nothing_else():
    for name, size in (("a.png", (9, 9)), ("é" * 125 + ".png", (9, 9)), ("wide.png", (66_000, 9))):
        photo(f"in/{name}", size)
    Path("out/a.detected.jpg").mkdir(parents=True)
    result = detect("in")
    assert (result.code, result.err.count("\n")) == (1, 2)
    assert "wide.png is shrunk" in result.err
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


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_with_no_room_the_lines_stay_whole_and_the_earlier_report_too():
    for name in "abcdef":
        photo(f"in/{name}.png")
    detect("in", "--no-draw")
    earlier = Path("out/detections.json").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2,) * 2)

    command = [*COMMAND, "in", "-o", "out", "--no-draw"]
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert result.stderr.endswith("File too large. The detections are in out/detections.jsonl\n")
    assert 1 < len(lines_of("out/detections.jsonl")) < 6
    assert Path("out/detections.json").read_bytes() == earlier


def test_a_killed_run_leaves_its_lines_and_the_next_leaves_them_alone():
    photo("a.png")
    os.mkfifo("silent")
    with subprocess.Popen(
        [*COMMAND, "a.png", "silent", "-o", "out"], stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.kill()
    assert detect("a.png").code == 0
    (line,) = lines_of("out/detections.jsonl")
    assert line["image"] == {"file_name": "a.png", "height": 64, "width": 128}
    assert line["annotations"][0]["bbox"] == [16, 8, 64, 40]
    assert [path.name for path in Path("out").glob("*.jsonl")] == ["detections.jsonl"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_results_so_far_and_a_second_waits_for_the_report(number, monkeypatch):
    def detect_until_c(found, to_coco=Detections.to_coco):
        if found.photo_size[0] == 3:
            signal.raise_signal(number)
        return to_coco(found)

    for height, name in enumerate("abcd", 1):
        photo(f"in/{name}.png", (9, height))
    monkeypatch.setattr(Detections, "to_coco", detect_until_c)
    monkeypatch.setattr(files, "_make_durable", lambda *_: signal.raise_signal(number))
    before = signal.signal(
        number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    )
    result = detect("in", "--no-draw")
    signal.signal(number, before)
    assert (result.code, result.err) == (130, "roideploy: interrupted\n")
    assert reported() == ["in/a.png", "in/b.png"]
    stopped = dict.fromkeys(["in/c.png", "in/d.png"], "the run was stopped")
    assert report()["info"] == {"is_complete": False, "incomplete": stopped}
    assert sorted(os.listdir("out")) == ["coco_results.json", "detections.json"]


def test_an_incomplete_report_does_not_destroy_an_earlier_one():
    photo("a.png"), photo("b.png")
    detect("a.png", "b.png")
    earlier = {path.name: path.read_bytes() for path in Path("out").glob("*.json")}
    Path("b.png").write_text("no picture")
    assert "earlier reports are kept in out/earlier.1" in detect("a.png", "b.png").out
    assert {path.name: path.read_bytes() for path in Path("out/earlier.1").iterdir()} == earlier
    assert "not a picture" in report()["info"]["incomplete"]["b.png"]
    assert "earlier" not in detect("a.png", "b.png").out  # which gives the same report again


def test_an_incomplete_run_keeps_results_that_have_no_report():
    photo("a.png")
    Path("b.png").write_text("no picture")
    Path("out").mkdir()
    for name in ("coco_results.json", "Task1_mine.txt", "panoptic.json"):
        Path("out", name).write_text("mine")
    detect("a.png", "b.png")
    assert Path("out/earlier.1/coco_results.json").read_text() == "mine"
    detect("a.png")
    assert Path("out/Task1_mine.txt").read_text() == Path("out/panoptic.json").read_text() == "mine"


def test_a_folder_that_cannot_be_searched(monkeypatch):
    def list_unless_locked(folder, iterdir=Path.iterdir):
        if folder.name == "locked":
            raise OSError(errno.EACCES, "Permission denied")
        return iterdir(folder)

    photo("in/a.png"), photo("in/locked/b.png")
    monkeypatch.setattr(Path, "iterdir", list_unless_locked)
    assert detect("in").code == 1
    assert report()["info"]["incomplete"] == {"in/locked": "Permission denied"}


@pytest.mark.parametrize("name", ["7.tif", "7.gif", "7.png"])
def test_every_page_is_run(name):
    first, *others = (Image.new("RGB", (128, 64), (level,) * 3) for level in (51, 102, 204))
    first.save(name, save_all=True, append_images=others)
    assert detect(name).code == 0
    assert [(image["id"], image["page"]) for image in report()["images"]] == [
        (1, 0),
        (2, 1),
        (3, 2),
    ]
    assert_allclose([a["score"] for a in report()["annotations"][1::2]], [0.2, 0.4, 0.8], atol=1e-3)
    drawn = [Image.open(f"out/7.{page}detected.jpg") for page in ("", "page1.", "page2.")]
    assert_allclose([picture.getpixel((0, 63))[0] for picture in drawn], [51, 102, 204], atol=3)
    truth = {"images": [{"id": 9, "file_name": name}], "categories": [{"id": 1, "name": "cat"}]}
    Path("truth.json").write_text(json.dumps(truth))
    assert (
        "only the first picture"
        in detect(name, "--annotations", "truth.json", "--shared-classes").err
    )
    assert [image["id"] for image in report()["images"]] == [9]


def test_exif_where_the_model_does_not_say():
    constant_detector.save(exif=None)
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (30, 20)).save("a.jpg", exif=turned)
    assert "--exif apply" in detect("a.jpg").err
    for rule, width in (("apply", 20), ("ignore", 30)):
        assert detect("a.jpg", "--exif", rule).code == 0
        assert report()["images"][0]["width"] == width


def test_a_name_that_is_not_utf8_keeps_its_bytes():
    stem = os.fsdecode("测量".encode("gbk"))
    photo(f"{stem}.png")
    assert detect(f"{stem}.png").code == 0
    assert Path(f"out/{stem}.detected.jpg").is_file()


def test_a_jpeg_needs_no_package_that_serves_other_work():
    photo("a.jpg")
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "a.jpg", "-o", "out"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "onnxruntime" in imported
    assert not imported & {"av", "imagecodecs", "onnx_ir", "pycocotools", "tifffile", "torch"}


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
