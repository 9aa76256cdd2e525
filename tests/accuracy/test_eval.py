"""`roideploy eval`, against pycocotools."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import supervision
from PIL import Image

import roideploy
from roideploy_export import evaluate
from roideploy_export._data_sets.evaluation import Options
from support import cli, constant_detector, detectors, shapes
from support.coco import runs_of
from support.made_up import as_results, made_up, replayed
from support.paths import ROOT
from support.scored import by_pycocotools, evaluated

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

HERE = Path()


def test_the_trained_model_and_its_file_get_the_figures_of_pycocotools(trained, tmp_path):
    model = shapes.trained()
    found = dict(enumerate(detectors.stock_detections(model, p)[0] for p in trained.pixels))
    for rows in found.values():
        rows["masks"] = [runs_of(mask[0] > 0.5) for mask in rows["masks"]]
    both = evaluated(tmp_path, trained.model, "support.shapes:trained", *trained.options)
    for kind in ("bbox", "segm"):
        figures, by_class = by_pycocotools(trained.data, list(as_results(found)), kind)
        assert figures[0] > 0.7
        for scores, tolerance in zip((both, *both["models"]), (5e-4, 5e-4, 1e-12), strict=True):
            assert list(scores[kind].values()) == pytest.approx(figures, abs=tolerance)
            expected = dict(zip(shapes.CLASS_NAMES, by_class, strict=True))
            assert scores["classes"][kind] == pytest.approx(expected, abs=tolerance)
            assert scores["photos"] == len(found)
            assert scores["ms"] > 0


@pytest.mark.parametrize("points", [17, 3])
def test_hard_cases_get_the_figures_of_pycocotools(points):
    data, found = made_up(16, points)
    sigmas = None if points == 17 else [0.02, 0.05, 0.2]
    scores = replayed(data, found, Options(sigmas=sigmas))
    for kind in ("bbox", "segm", "keypoints"):
        results = list(as_results(found))
        figures, by_class = by_pycocotools(data, results, kind, sigmas and np.array(sigmas))
        assert 0.01 < figures[0] < 0.9
        assert list(scores[kind].values()) == pytest.approx(figures, abs=1e-12)
        expected = dict(zip(("class 1", "class 2", "class 5", "class 7"), by_class, strict=True))
        assert scores["classes"][kind] == pytest.approx(expected, abs=1e-12)


def test_what_annotation_tools_leave_out_or_spell_otherwise_changes_nothing():
    data, found = made_up(8, most=20)
    expected = replayed(data, found)
    for record in data["annotations"]:
        del record["area"], record["num_keypoints"]
        record["id"] -= 1
        record["iscrowd"] = record["iscrowd"] or None
        if isinstance(record["segmentation"], list):
            record["segmentation"].insert(0, [1, 1, 5, 5])
    for image in data["images"]:
        image["file_name"] = f"C:\\data\\{image['file_name']}"
        del image["height"]
    Path("truth.json").write_text(json.dumps(data), "utf-8-sig")
    assert replayed(None, found) == expected


def test_a_photo_with_more_objects_than_cocos_limit_counts_them_all():
    data, _ = made_up(1)
    boxes = np.array([[x, y, x + 9, y + 9] for x in range(0, 150, 10) for y in range(0, 100, 10)])
    data["annotations"] = [
        {"id": n, "image_id": 0, "category_id": 1, "bbox": [x, y, 9, 9]}
        for n, (x, y, _, _) in enumerate(boxes.tolist())
    ]
    found = {0: {"boxes": boxes, "labels": np.ones(150, int), "scores": np.linspace(1, 0.5, 150)}}
    with pytest.warns(UserWarning, match="150 objects of one class.* --max-detections 100"):
        assert replayed(data, found)["bbox"]["AP"] == pytest.approx(1)
    limited = replayed(data, found, Options(max_detections=100))
    assert limited["bbox"]["AP"] == pytest.approx(67 / 101)  # the recalls from 0 to 0.66
    for limit in (1, 5, 10, 11):
        figures = replayed(data, found, Options(max_detections=limit))["bbox"]
        recalls = [150 * figures[name] for name in ("AR1", "AR10", "AR100")]
        assert recalls == pytest.approx([1, min(limit, 10), limit])


def test_the_best_threshold_and_the_confusions():
    """Of four objects, two are found, one gets another class, and one is found too faintly."""
    data, _ = made_up(1)
    places = [[40 * n, 0, 40 * n + 30, 30] for n in range(6)]
    data["annotations"] = [
        {"image_id": 0, "category_id": category, "bbox": [40 * n, 0, 30, 30]}
        for n, category in enumerate([1, 1, 1, 1, 2])
    ]
    rows = [(0, 1, 0.9), (5, 1, 0.8), (1, 1, 0.7005), (2, 2, 0.95), (4, 2, 0.6)]
    rows += [(0, 1, 0.5), (0, 1, 0.4), (5, 1, 0.3), (5, 1, 0.25), (3, 1, 0.2)]
    where, labels, scores = map(np.array, zip(*rows, strict=True))
    found = {0: {"boxes": np.array(places)[where], "labels": labels, "scores": scores}}
    scores = replayed(data, found)
    assert scores["best_by_class"]["class 1"] == pytest.approx(
        {"objects": 4, "threshold": 0.7, "precision": 2 / 3, "recall": 0.5, "F1": 4 / 7}
    )
    assert scores["best"] == pytest.approx(
        {"objects": 5, "threshold": 0.6, "precision": 0.6, "recall": 0.6, "F1": 0.6}
    )
    assert {
        (each["object"], each["detection"]): each["count"] for each in scores["confusions"]
    } == {
        ("class 1", "class 1"): 2,
        ("class 1", "class 2"): 1,
        ("class 1", None): 1,
        ("class 2", "class 2"): 1,
        (None, "class 1"): 1,
    }


def test_the_best_threshold_gives_its_figures_in_a_detector(trained):
    """supervision counts the detections that a Detector keeps."""
    best = evaluate(trained.model, trained.truth, trained.photos)["best"]
    detector = roideploy.Detector(trained.model, score_threshold=best["threshold"], masks=None)
    truths = []
    for image in trained.data["images"]:
        own = [each for each in trained.data["annotations"] if each["image_id"] == image["id"]]
        boxes = supervision.xywh_to_xyxy(np.array([each["bbox"] for each in own]))
        labels = np.array([each["category_id"] for each in own])
        truths.append(supervision.Detections(boxes, class_id=labels))
    found = [each.to_supervision() for each in detector(trained.pixels)]
    matrix = supervision.ConfusionMatrix.from_detections(found, truths, list("0123"), 0).matrix
    right = np.trace(matrix)
    assert best["precision"] == pytest.approx(right / sum(map(len, found)))
    assert best["recall"] == pytest.approx(right / sum(map(len, truths)))


def test_python_scores_a_module_and_leaves_it_as_it_was(trained):
    model = shapes.trained().train()
    options = {"limit": 6, "class_names": shapes.CLASS_NAMES}
    own, exported = (evaluate(each, trained.truth, **options) for each in (model, trained.model))
    assert own["bbox"] == pytest.approx(exported["bbox"], abs=1e-3)
    assert own["bbox"]["AP"] > 0.8
    assert model.training


MEASURED = """
import re
import numpy as np
from support.made_up import made_up, replayed

data, found = made_up(12, most=100)
for count in (50, 650):
    images = [data["images"][0] | {"id": n} for n in range(count)]
    objects = [each | {"image_id": n} for n in range(count) for each in data["annotations"][:1]]
    rows = {name: values for name, values in found[3].items() if name != "keypoints"}
    replayed(data | {"images": images, "annotations": objects}, dict.fromkeys(range(count), rows))
    # ru_maxrss would include the parent's peak.
    print(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
"""


def test_memory_hardly_follows_the_photos():
    """Each has 100 masks. What stays of a photo is a few bytes for each detection.

    It has one object, since the text of the annotations is read whole.
    """
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    few, many = map(
        int, subprocess.check_output([sys.executable, "-c", MEASURED], env=environment).split()
    )
    assert many - few < 600 * 20  # in kB


@pytest.fixture
def small():
    """Of a photo in which the constant detector finds both objects."""
    Path("photos").mkdir()
    Image.new("RGB", (128, 64), "grey").save("photos/a.png")
    constant_detector.save(names=["__background__", "cat", "[red]dog"])
    return {
        "images": [{"id": 9, "file_name": "a.png", "height": 64, "width": 128}],
        "categories": [{"id": 0, "name": "[red]dog"}, {"id": 4, "name": "cat"}],
        "annotations": [
            {"id": 0, "image_id": 9, "category_id": 4, "bbox": [16, 8, 64, 40]},
            {"id": 1, "image_id": 9, "category_id": 0, "bbox": [40, 30, 80, 30]},
        ],
    }


def arguments(data, *more):
    Path("truth.json").write_text(json.dumps(data))
    return "model.onnx", "--annotations", "truth.json", "--images", "photos", *more


def test_categories_are_matched_by_name(small):
    small["categories"].insert(0, {"id": 8, "name": "cat"})  # a parent with no objects
    result = cli.succeeds("eval", *arguments(small, "--json", "out.json"))
    scores = json.loads(Path("out.json").read_text())
    assert scores["classes"] == {"bbox": pytest.approx({"cat": 1, "[red]dog": 1})}
    assert "[red]dog" in result.out
    assert "masks are not scored" in result.err


def test_classes_that_differ_are_an_error_unless_they_are_renamed_or_left_out(small):
    small["categories"][1]["name"] = "Lion"
    assert "only the model has 'cat'; only the annotations have 'Lion'" in cli.fails(
        "eval", *arguments(small)
    )
    shared = evaluated(HERE, *arguments(small, "--shared-classes"))
    assert shared["classes"]["bbox"] == pytest.approx({"[red]dog": 1})
    for names, expected in (("Lion\n[red]dog", 1), ("[red]dog\nLion", 0)):
        Path("names.txt").write_text(names)
        scores = evaluated(HERE, *arguments(small, "--classes", "names.txt"))
        assert scores["bbox"]["AP"] == pytest.approx(expected)


def test_a_model_without_names_goes_by_its_framework(small):
    constant_detector.save()
    assert "count from 1" in cli.fails("eval", *arguments(small))
    small["categories"] = [{"id": 1, "name": "cat"}]
    small["annotations"] = [small["annotations"][0] | {"category_id": 1}]
    assert "gives the label 2" in cli.fails("eval", *arguments(small))
    small["categories"].append({"id": 5, "name": "after a gap"})
    assert "gives the label 2" in cli.fails("eval", *arguments(small))
    # The cat has the label 1.
    for framework, ids in {
        "torchvision": (2, 1),
        "detectron2": (1, 50, 0),
        "mmdet": (50, 1, 0),
    }.items():
        constant_detector.save(framework=framework)
        small["categories"] = [{"id": key, "name": str(key)} for key in ids]
        assert evaluated(HERE, *arguments(small))["bbox"]["AP"] == pytest.approx(1)


FAULTS = {
    "lacks 1 of the 2 photos": lambda d: d["images"].append({"id": 1, "file_name": "b.png"}),
    "has no photo of": lambda d: d["images"][0].update(file_name="b.png"),
    "two of its images have one id": lambda d: d["images"].append({"id": 9, "file_name": "b.png"}),
    "if its EXIF tag turns it, give --exif": lambda d: d["images"][0].update(height=128, width=64),
    "has no annotated objects": lambda d: d["annotations"].clear(),
    "it lacks 'categories'": lambda d: d.pop("categories"),
    "two categories that are called": lambda d: d["categories"][0].update(name="cat"),
    "the category id 3": lambda d: d["annotations"][0].update(category_id=3),
    "the image id 'nine'": lambda d: d["annotations"][0].update(image_id="nine"),
    "lacks its image_id": lambda d: d["annotations"][0].pop("image_id"),
    "it lacks 'bbox'": lambda d: d["annotations"][0].pop("bbox"),
    "not x, y, width and height": lambda d: d["annotations"][0].update(bbox=[9, 9, -1, 1]),
    "has rotated boxes": lambda d: d["annotations"][0].update(bbox=[9, 9, 1, 1, 0]),
    "the upright box around it": lambda d: d["annotations"][0].update(attributes={"rotation": 45}),
    "its bbox is the text": lambda d: d["annotations"][0].update(bbox="16 8 64 40"),
    "past a million": lambda d: d["annotations"][0].update(segmentation=[[0, 0, 1e12, 0, 0, 1]]),
    "ten million pixels long": lambda d: d["annotations"][0].update(
        segmentation=[[value for n in range(400) for value in ((-1e6, 1e6)[n % 2], n)]]
    ),
    "seem to be shares": lambda d: [a.update(bbox=[0.1, 0.1, 0.5, 0.5]) for a in d["annotations"]],
    "does not cover": lambda d: d["annotations"][0].update(
        segmentation={"size": [64, 128], "counts": [5, 10**9]}
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_of_the_annotations_is_named(small, cause):
    FAULTS[cause](small)
    assert cause in cli.fails("eval", *arguments(small, "--json", "out.json"))
    assert not Path("out.json").exists()


def test_exif_replaces_the_models_rule(small):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (128, 64), "grey").save("photos/a.png", exif=exif)
    assert "give --exif ignore" in cli.fails("eval", *arguments(small))
    assert evaluated(HERE, *arguments(small, "--exif", "ignore"))["bbox"]["AP"] == pytest.approx(1)


def test_a_folder_with_no_annotations_is_refused(small):
    assert "photos is a folder" in cli.fails("eval", *arguments(small, "--annotations", "photos"))


def test_other_bad_input_is_named(small):
    assert "also an input" in cli.fails("eval", *arguments(small, "--json", "truth.json"))
    assert "--weights is for one PyTorch" in cli.fails("eval", *arguments(small, "--weights", "w"))
    assert "only for an R-CNN" in cli.fails(
        "eval", f"{ROOT}/examples/rfcn.py:build", *arguments(small)[1:], "--random-weights"
    )
    small["images"].append({"id": 1, "file_name": "b.png"})
    assert evaluated(HERE, *arguments(small, "--skip-missing"))["photos"] == 1
    Path("photos/b.png").write_text("no picture")
    assert "b.png" in cli.fails("eval", *arguments(small))
    assert evaluated(HERE, *arguments(small, "--skip-missing"))["photos"] == 1


def test_a_photo_of_that_name_in_another_folder_is_not_taken(small):
    Path("photos/second").mkdir()
    Path("photos/a.png").rename("photos/second/a.png")
    assert evaluated(HERE, *arguments(small))["photos"] == 1
    small["images"][0]["file_name"] = "first/a.png"
    assert "has no photo of" in cli.fails("eval", *arguments(small))


DOUBTS = {
    "all of its objects lack them": lambda d: [
        a.update(segmentation=[a["bbox"][: 4 * n]]) for n, a in enumerate(d["annotations"])
    ],
    "finds almost nothing": lambda d: [a.update(bbox=[0, 0, 5, 5]) for a in d["annotations"]],
}


@pytest.mark.parametrize("warning", DOUBTS)
def test_a_figure_that_may_mislead_gets_a_warning(small, warning):
    DOUBTS[warning](small)
    assert warning in cli.succeeds("eval", *arguments(small)).err


def test_a_file_in_float16_is_scored_with_its_rounding(small):
    """Adding 65,000 and taking it off again leaves only multiples of 32 in float16."""
    model = onnx.load("model.onnx")
    last = next(node for node in model.graph.node if node.output == ["boxes"])
    last.output[0] = "exact"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16(65_000), "large"))
    model.graph.node.extend(
        [
            onnx.helper.make_node("Cast", ["exact"], ["half"], to=onnx.TensorProto.FLOAT16),
            onnx.helper.make_node("Add", ["half", "large"], ["sum"]),
            onnx.helper.make_node("Sub", ["sum", "large"], ["rest"]),
            onnx.helper.make_node("Cast", ["rest"], ["boxes"], to=onnx.TensorProto.FLOAT),
        ]
    )
    onnx.save(model, "model.onnx")
    assert evaluated(HERE, *arguments(small))["bbox"]["AP"] < 0.5


def test_the_files_are_written_though_nobody_reads_the_tables(small):
    small["categories"][1]["name"] = "_$c\\at$ 猫"
    constant_detector.save(names=["__background__", "_$c\\at$ 猫", "[red]dog"])
    reading, writing = os.pipe()
    os.close(reading)
    words = arguments(small, "--json", "out.json", "--plot", "out.svg")
    subprocess.run([sys.executable, "-m", "roideploy_export", "eval", *words], stdout=writing)
    os.close(writing)
    assert json.loads(Path("out.json").read_text())["bbox"]["AP"] == pytest.approx(1)
    assert "_$c\\at$ 猫, best at 1.000" in Path("out.svg").read_text()
    assert "must end in" in cli.fails("eval", *arguments(small, "--plot", "out.txt"))
    assert "also an input" in cli.fails("eval", *arguments(small, "--plot", "photos/a.png"))
