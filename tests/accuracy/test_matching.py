"""`eval` and `detect` match photos and classes to a data set by the same rules."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.models import detection

from roideploy_export._data_sets import photos
from roideploy_export._data_sets.data_set import DataSet
from roideploy_export._data_sets.data_set import Image as Entry
from support import cli, constant_detector
from support.paths import DATA
from support.scored import evaluated

BOXES = [[16, 8, 64, 40], [40, 30, 80, 30]]  # that the constant detector finds, as labels 1 and 2
OPTIONS = ("--annotations", "truth.json")


def write(files, named, categories, own=(10, 20)):
    """`own` are the ids of the two objects of each photo."""
    for file in files:
        Path("in", file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (128, 64), "grey").save(Path("in", file))
    data = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(named)],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [
            {"image_id": n, "category_id": key, "bbox": box}
            for n in range(len(named))
            for key, box in zip(own, BOXES, strict=True)
        ],
    }
    Path("truth.json").write_text(json.dumps(data))


def detected(*more):
    cli.succeeds("detect", "model.onnx", "in", "-o", "out", "--no-draw", *OPTIONS, *more)
    names = ("detections.json", "coco_results.json")
    report, results = (json.loads(Path("out", name).read_text()) for name in names)
    return {image["id"]: image["file_name"] for image in report["images"]}, results


def assert_both_match(*more):
    assert [each["category_id"] for each in detected(*more)[1][:2]] == [10, 20]
    scores = evaluated(Path(), "model.onnx", "--images", "in", *OPTIONS, *more)
    assert scores["bbox"]["AP"] == pytest.approx(1)


def assert_both_refuse(cause):
    assert cause in cli.fails("detect", "model.onnx", "in", "-o", "out", *OPTIONS)
    assert cause in cli.fails("eval", "model.onnx", "--images", "in", *OPTIONS)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("own", "categories"),
    [
        (["traffic_light", "Dog"], {10: "Traffic Light", 20: "dog "}),
        (["pottedplant", "small-vehicle"], {10: "potted plant", 20: "small_vehicle"}),
        (["caf\u00e9", "dog"], {10: "cafe\u0301", 20: "dog"}),
        (["a", "A"], {20: "A", 10: "a"}),
        (["A-", "A"], {20: "a", 10: "a-"}),
        (["cat", "dog"], {5: "cat", 10: "Cat", 20: "dog", 30: "dog"}),
    ],
)
def test_names_match_across_their_spellings(own, categories):
    constant_detector.save(names=["__background__", *own])
    write(["a.png"], ["a.png"], categories)
    assert_both_match()


@pytest.mark.parametrize(
    ("own", "categories", "cause"),
    [
        (["cat", "dog"], {10: "Cat", 20: "CAT"}, "two categories that are called 'Cat', 'CAT'"),
        (["a b", "a_b"], {10: "AB", 20: "c"}, "could be any of the model's 'a b', 'a_b'"),
        (["cat", "dog"], {10: "cat", 20: "wolf"}, "only the model has 'dog'"),
    ],
)
def test_ambiguous_or_other_names_are_refused(own, categories, cause):
    constant_detector.save(names=["__background__", *own])
    write(["a.png"], ["a.png"], categories)
    assert_both_refuse(cause)


def test_mmdetections_names_in_another_order_than_the_files_are_refused():
    constant_detector.save(names=["ant", "dog", "cat"], framework="mmdet")
    write(["a.png"], ["a.png"], {30: "ant", 10: "cat", 20: "dog"})
    assert_both_refuse("in another order")
    Path("names.txt").write_text("ant\ncat\ndog")
    assert_both_match("--classes", "names.txt")


def test_labels_that_plainly_mean_other_classes_are_refused():
    constant_detector.save()
    names = [f"{n}.png" for n in range(3)]
    write(names, names, {1: "cat", 2: "dog"}, own=(2, 1))
    assert "seem to be in another order" in cli.fails("eval", "model.onnx", *OPTIONS)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (["b/1.png", "a/1.png"], ["C:\\set\\b\\1.png", "/data/a/1.png"]),
        (["1.png", "x/1.png"], ["1.png", "x/1.png"]),
        (["val/1.png", "2.png"], ["1.png", "../elsewhere/2.png"]),
        (["My Photo.PNG", "cafe\u0301.png"], ["my_photo.png", "caf\u00e9.png"]),
        (["a.png", "A.png"], ["x/a.png", "x/A.png"]),
    ],
)
def test_a_photo_is_found_by_the_end_of_its_path(files, named):
    constant_detector.save(names=["__background__", "cat", "dog"])
    write(files, named, {10: "cat", 20: "dog"})
    assert_both_match()
    assert detected()[0] == {n: f"in/{file}" for n, file in enumerate(files)}


@pytest.mark.parametrize(
    ("files", "named", "cause"),
    [
        (["train/1.png", "val/1.png"], ["1.png"], "could both be 1.png"),
        (["1.png"], ["a/1.png", "b/1.png"], "could be a/1.png of truth.json, or b/1.png"),
        (["camera2/1.png"], ["camera1/1.png"], "1.png"),
    ],
)
def test_a_photo_that_may_be_another_is_refused(files, named, cause):
    constant_detector.save(names=["__background__", "cat", "dog"])
    write(files, named, {10: "cat", 20: "dog"})
    assert_both_refuse(cause)


def test_a_photo_with_no_yolo_file_counts_in_both():
    constant_detector.save()
    write(["a.png", "b.png", "empty/c.png"], [], {})
    for name in "ab":
        Path(f"in/{name}.txt").write_text("0 0.375 0.4375 0.5 0.625")
    options = ("--annotations", "in", "--shared-classes")
    assert evaluated(Path(), "model.onnx", *options)["photos"] == 3
    assert (
        "3 of 3 pictures" in cli.succeeds("detect", "model.onnx", "in", "-o", "out", *options).out
    )


def test_labels_that_are_named_like_dotas_results_count():
    constant_detector.save()
    write(["Task1_a.png", "Task2_a.png", "Task3_a.png"], [], {})
    for photo in Path("in").iterdir():
        photo.with_suffix(".txt").write_text("0 0.375 0.4375 0.5 0.625")
    scores = evaluated(Path(), "model.onnx", "--annotations", "in", "--shared-classes")
    assert scores["best"]["objects"] == 3


def test_a_rotated_model_takes_upright_boxes_only_if_it_is_told():
    write(["a.png"], ["a.png"], {10: "cat", 20: "dog"})
    Path("names.txt").write_text("cat\ndog\n")
    model = (DATA / "version-2/mmrotate/model.onnx", "--classes", "names.txt", "--images", "in")
    assert "has no rotated boxes" in cli.fails("eval", *model, *OPTIONS)
    assert evaluated(Path(), *model, *OPTIONS, "--angles", "degrees")["best"]["objects"] == 2


def test_photos_of_one_name_are_matched_without_comparing_each_pair():
    """That would take hours."""
    count, data = 20_000, DataSet("clips")
    data.images = {n: Entry(n, f"val/clip{n}/0001.png") for n in range(count)}
    paths = {n: Path(f"in/clip{n}/0001.png") for n in range(count)}
    assert photos.match_photos(data, dict.fromkeys(paths.values(), 2), {}) == paths
    data.close()


def test_results_have_cocos_ids_or_are_not_written():
    by_id = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    names = [name.replace(" ", "_") for name in by_id[:0:-1] if name != "N/A"]
    constant_detector.save(names=names, framework="detectron2")
    Image.fromarray(np.zeros((64, 128, 3), np.uint8)).save("000139.png")
    cli.succeeds("detect", "model.onnx", "000139.png", "-o", "out")
    results = json.loads(Path("out/coco_results.json").read_text())
    assert [by_id[each["category_id"]] for each in results] == ["hair drier", "teddy bear"]
    constant_detector.save(names=["ant", "bee", "cat"], framework="detectron2")
    result = cli.succeeds("detect", "model.onnx", "000139.png", "-o", "out")
    assert "give --annotations" in result.out
    assert not Path("out/coco_results.json").exists()
