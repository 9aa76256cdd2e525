"""A panoptic file through `Detector`, `detect` and `eval`."""

import json
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import roideploy
import roideploy_export
from roideploy._detector.panoptic import best_channels
from support import cli, stored
from support.paths import DATA

MODEL = DATA / "version-6/panoptic/model.onnx"
PHOTO = stored.results(MODEL.parent)[0]


@pytest.fixture(scope="module")
def detector():
    return roideploy.Detector(MODEL)


@pytest.fixture
def reported(tmp_path):
    """The folder of photos, and the panoptic file that `detect` writes of it."""
    (tmp_path / "photos").mkdir()
    for name, pixels in (("a.png", PHOTO), ("b.png", PHOTO[::-1, :90])):
        Image.fromarray(pixels).save(tmp_path / "photos" / name)
    cli.succeeds("detect", MODEL, tmp_path / "photos", "-o", tmp_path / "out")
    return tmp_path / "photos", tmp_path / "out/panoptic.json"


@pytest.mark.parametrize("size", [(37, 53), (700, 410), (1, 90)])
def test_the_classes_are_those_of_two_resizes(detector, size):
    resized = detector.settings.resized(*size)
    padded = detector.settings.padded(resized)
    logits = torch.randn(1, 6, padded[0] // 4, padded[1] // 4)
    large = torch.nn.functional.interpolate(logits, padded, mode="bilinear")
    cut = large[..., : resized[0], : resized[1]]
    expected = torch.nn.functional.interpolate(cut, size, mode="bilinear")[0].argmax(0).numpy()
    assert np.mean(best_channels(detector.settings, logits[0].numpy(), size) == expected) > 0.9999


def test_the_segments_describe_the_map(detector):
    found = pickle.loads(pickle.dumps(detector(PHOTO)))
    assert [each["area"] for each in found.segments] == np.bincount(found.segment_map.ravel())[
        1:
    ].tolist()
    for each in filter(lambda segment: segment["is_thing"], found.segments):
        assert found["labels"][each["detection"]] == each["label"]
        assert found["masks"][each["detection"]][found.segment_map == each["id"]].all()
    assert found.select([0]).segments is None
    is_tinted = (np.asarray(found.draw(PHOTO)) != PHOTO).any(2)
    assert is_tinted[found.segment_map > 0].mean() > 0.99


@pytest.mark.parametrize("options", [{"masks": None}, {"masks": "rle"}, {"runtime": "openvino"}])
def test_other_options_give_the_same_map(detector, options):
    found, other = roideploy.Detector(MODEL, **options)([PHOTO, PHOTO[::-1]])
    assert ("masks" in found) == (options != {"masks": None})
    assert np.mean(found.segment_map == detector(PHOTO).segment_map) > 0.999
    assert np.mean(other.segment_map == detector(PHOTO[::-1]).segment_map) > 0.999


def test_a_dropped_detection_is_no_segment():
    found = roideploy.Detector(MODEL, score_threshold=1)(PHOTO)
    assert {each["is_thing"] for each in found.segments} == {False}


def test_what_has_no_segments_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a panoptic model takes no tile"):
        roideploy.Detector(MODEL, tile=64)
    assert "--takes tensors" in cli.fails("triton", MODEL, "-o", tmp_path / "repository")


def ids_in(path):
    return np.asarray(Image.open(path), np.int64) @ [1, 256, 256**2]


def test_detect_writes_cocos_format(detector, reported):
    content, found = json.loads(reported[1].read_text()), detector(PHOTO)
    first = content["annotations"][0]
    assert first["image_id"] == content["images"][0]["id"]
    assert_array_equal(ids_in(reported[1].with_suffix("") / first["file_name"]), found.segment_map)
    assert [each["category_id"] for each in first["segments_info"]] == [
        each["label"] for each in found.segments
    ]
    assert [each["isthing"] for each in content["categories"]] == [1] * 5 + [0] * 5


def test_a_stopped_run_keeps_the_earlier_segments(reported):
    photos, report = reported
    earlier = {png.name: png.read_bytes() for png in report.with_suffix("").iterdir()}
    Image.fromarray(PHOTO[:, ::-1]).save(photos / "a.png")
    (photos / "b.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    cli.run("detect", MODEL, photos, "-o", report.parent)
    kept = report.parent / "earlier.1/panoptic"
    assert {png.name: png.read_bytes() for png in kept.iterdir()} == earlier
    assert [png.name for png in report.with_suffix("").iterdir()] == ["a.detected.png"]
    assert not list(report.parent.glob("*.partial"))


def test_another_models_reports_do_not_pass_for_this_ones(reported):
    photos, report = reported
    rotated, out = DATA / "version-2/mmrotate/model.onnx", report.parent
    cli.succeeds("detect", rotated, photos, "-o", out, "--no-draw")
    assert {file.name for file in (out / "earlier.1").iterdir()} == {"panoptic", "panoptic.json"}
    tasks = {file.name for file in out.glob("Task1_*")}
    assert tasks
    cli.succeeds("detect", rotated, photos, "-o", out, "--no-draw")
    cli.succeeds("detect", MODEL, photos, "-o", out, "--no-draw")
    assert {file.name for file in (out / "earlier.2").iterdir()} == tasks
    assert not list(out.glob("Task1_*"))


def test_results_that_a_run_does_not_write_are_kept(reported):
    photos, report = reported
    results = report.with_name("coco_results.json").read_bytes()
    numbered = (photos / "a.png").rename(photos / "7.png")
    cli.succeeds("detect", MODEL, numbered, "-o", report.parent, "--no-draw")
    assert not report.with_name("coco_results.json").exists()
    assert (report.parent / "earlier.1/coco_results.json").read_bytes() == results


def test_a_plain_model_does_not_detect_stuff(reported, tmp_path):
    photos, truth = reported
    stuff = [each["name"] for each in json.loads(truth.read_text())["categories"][5:]]
    (tmp_path / "names.txt").write_text("\n".join(stuff))
    model = (DATA / "version-6/scale-factor/model.onnx", "--classes", tmp_path / "names.txt")
    options = ("--annotations", truth, "--images", photos, "--shared-classes")
    assert "is stuff" in cli.fails("eval", *model, *options)


def test_quantize_measures_the_segments(detector, reported, tmp_path):
    def labels(found):
        table = {each["id"]: each["label"] for each in found.segments} | {0: -1}
        return np.vectorize(table.get)(found.segment_map)

    calibration, checked = sorted(reported[0].iterdir())
    path = tmp_path / "int8.onnx"
    with pytest.warns(UserWarning, match="only 1 example"):
        report = roideploy_export.quantize(
            MODEL, path, calibration, check_images=checked, max_loss=1
        )
    before, after = labels(detector(checked)), labels(roideploy.Detector(path)(checked))
    figure = {each.name: each.int8 for each in report.figures}["agreement of segments"]
    assert figure == pytest.approx(np.mean((before == after)[np.maximum(before, after) >= 0]))


def test_stuff_is_not_scored_as_a_thing(reported):
    photos, truth = reported
    content = json.loads(truth.read_text())
    content["categories"][5]["isthing"] = 1
    truth.write_text(json.dumps(content))
    assert "is a thing" in cli.fails("eval", MODEL, "--annotations", truth, "--images", photos)


def test_the_quality_by_its_definition(reported):
    """The truth loses a third of one segment to a new one, which nothing matches."""
    photos, truth = reported
    content = json.loads(truth.read_text())
    first = content["annotations"][0]
    victim, path = first["segments_info"][-1], truth.with_suffix("") / first["file_name"]
    ids, area, lost = ids_in(path), victim["area"], victim["area"] // 3
    ids.ravel()[np.flatnonzero(ids == victim["id"])[:lost]] = 70000
    Image.fromarray(np.uint8(ids[..., None] >> [0, 8, 16] & 255)).save(path)
    first["segments_info"].append(victim | {"id": 70000, "area": lost})
    truth.write_text(json.dumps(content))

    classes = [s["category_id"] for each in content["annotations"] for s in each["segments_info"]]
    matched = classes.count(victim["category_id"]) - 1
    own = (matched - lost / area) / (matched + 0.5)
    figures = roideploy_export.evaluate(MODEL, truth, photos)["panoptic"]
    assert_allclose(figures["PQ"], 1 - (1 - own) / len({*classes}))
    assert figures["PQ_things"] == 1 > figures["PQ_stuff"]
    assert "PQ_stuff" in cli.succeeds("eval", MODEL, "--annotations", truth, "--images", photos).out
    path.write_bytes(path.read_bytes()[:70])
    assert path.name in cli.fails("eval", MODEL, "--annotations", truth, "--images", photos)
