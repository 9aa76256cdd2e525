"""One set of objects gets one score, whichever tool wrote it down."""

import json
import math
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import shapely
import supervision
from PIL import Image
from pycocotools import mask as run_lengths

from roideploy._detector.rotated import corners
from roideploy_export._data_sets.evaluation import Options
from support.made_up import SIZE, as_results, made_up, replayed
from support.paths import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

NAMES = ["__background__", "traffic light", "no", "cat"]
HEIGHT, WIDTH = SIZE


@pytest.fixture
def scene():
    """Whole pixels, boxes alone, and a last photo with no objects."""
    random, objects, found = np.random.default_rng(0), [], {}
    Path("images").mkdir()
    for image in range(6):
        Image.new("RGB", SIZE[::-1]).save(f"images/{image}.png")
        boxes = np.hstack([random.integers(1, 100, (5, 2)), random.integers(20, 100, (5, 2))])
        labels = random.integers(1, 4, 5)
        for box, label in zip(boxes.tolist(), labels.tolist(), strict=True):
            record = {"id": len(objects) + 1, "image_id": image, "category_id": label, "bbox": box}
            if image < 5:
                objects.append(record | {"area": box[2] * box[3], "iscrowd": 0})
        guesses = supervision.xywh_to_xyxy(boxes) + random.normal(0, 3, (5, 4))
        found[image] = {"boxes": guesses, "labels": labels, "scores": random.random(5)}
    data = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "height": HEIGHT, "width": WIDTH} for n in range(6)
        ],
        "annotations": objects,
        "categories": [{"id": n, "name": NAMES[n]} for n in (1, 2, 3)],
    }
    expected = replayed(data, found, images=Path("images"), class_names=NAMES)["bbox"]
    assert 0.2 < expected["AP"] < 0.8
    return data, found, expected


def assert_same(scene, annotations, **settings):
    _, found, expected = scene
    settings = {"class_names": NAMES, "images": None} | settings
    figures = replayed(None, found, annotations=annotations, **settings)["bbox"]
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def cvat(data):
    for each in data["annotations"]:
        each |= {"segmentation": [], "attributes": {"occluded": False, "rotation": 0.0}}


def roboflow(data):
    data["categories"].insert(0, {"id": 0, "name": "cat", "supercategory": "none"})
    for each in data["annotations"]:
        each["bbox"] = list(map(str, each["bbox"]))


def label_studio(data):
    for each in data["images"]:
        each |= {"file_name": f"..\\media\\upload\\3\\images\\{each['file_name']}", "width": None}
    for each in data["annotations"]:
        each |= {"id": each["id"] - 1, "category_id": each["category_id"] - 1, "ignore": 0}
    for each in data["categories"]:
        each |= {"id": each["id"] - 1, "name": each["name"].title()}


def labelme(data):
    data["categories"].insert(0, {"id": 0, "name": "_background_", "supercategory": None})
    data["categories"][1]["name"] = "traffic_light"
    for each in data["annotations"]:
        x, y, w, h = each["bbox"]
        each["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]


def via(data):
    for each in data["annotations"]:
        x, y, w, h = each["bbox"]
        each |= {"image_id": str(each["image_id"]), "category_id": str(each["category_id"])}
        each["segmentation"] = [x, y, x + w, y, x + w, y + h, x, y + h]


def pandas(data):
    data["images"] = [
        each | {"id": float(each["id"]), "width": "240"} for each in data["images"]
    ] * 2
    for each in data["annotations"]:
        each |= {"image_id": float(each["image_id"]), "bbox": str(each["bbox"])}
        each |= dict.fromkeys(("segmentation", "area", "iscrowd", "keypoints"), math.nan)


@pytest.mark.parametrize("tool", [cvat, roboflow, label_studio, labelme, via, pandas])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_coco_as_the_tools_write_it(scene, tool, encoding):
    tool(scene[0])
    Path("annotations").mkdir()
    Path("annotations/default.json").write_text(json.dumps(scene[0]), encoding)
    assert_same(scene, "annotations/default.json")


FORMS = {
    "two corners": lambda x, y, w, h: [x, y, x + w, y + h],
    "a centre": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "y, x": lambda x, y, w, h: [y, x, h, w],
}


@pytest.mark.parametrize("form", FORMS)
def test_boxes_of_another_form_are_refused(scene, form):
    data, found, _ = scene
    if form != "two corners":  # those show without masks, since they leave the photo
        labelme(data)
    for each in data["annotations"]:
        each["bbox"] = FORMS[form](*each["bbox"])
    for image in data["images"]:
        del image["height"]
    with pytest.raises(ValueError, match=f"but would as {form}"):
        replayed(data, found, class_names=NAMES)


def test_boxes_may_truly_leave_their_photo(scene):
    data, found, _ = scene
    for n, each in enumerate(data["annotations"][::2]):
        each["bbox"][:2] = [-10, -10] if n % 2 else [WIDTH - 10, HEIGHT - 10]
    assert replayed(data, found, class_names=NAMES)["bbox"]["AP"] > 0


def objects_of(data, image):
    return [(e["category_id"], *e["bbox"]) for e in data["annotations"] if e["image_id"] == image]


def write_voc(data, first=0, last=0, more=""):
    Path("VOC/Annotations").mkdir(parents=True)
    Path("images").rename("VOC/JPEGImages")
    shutil.copytree("VOC/JPEGImages", "VOC/SegmentationClass")
    for image in range(6):
        text = "<annotation><filename>renamed.jpg</filename><size><width>0</width></size>"
        for label, x, y, w, h in objects_of(data, image):
            sides = {
                "xmin": x + first,
                "ymin": y + first,
                "xmax": x + w + last,
                "ymax": y + h + last,
            }
            box = "".join(f"<{name}> {value}.0 </{name}>" for name, value in sides.items())
            part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
            text += f"<object>{part}<name>{NAMES[label]}\n</name><bndbox>{box}</bndbox></object>"
        Path(f"VOC/Annotations/{image}.xml").write_text(f"{text}{more}</annotation>", "utf-8-sig")


@pytest.mark.parametrize("annotations", ["VOC", "VOC/Annotations", "VOC/ImageSets/Main/test.txt"])
def test_pascal_voc(scene, annotations):
    write_voc(scene[0])
    if annotations.endswith(".txt"):
        shutil.copy("VOC/Annotations/0.xml", "VOC/Annotations/for training.xml")
        Path(annotations).parent.mkdir(parents=True)
        Path(annotations).write_bytes(b"0\r\n1\r\n2\r\n3\r\n4\r\n5\r\n\r\n")
        assert_same(scene, annotations)
        Path(annotations).write_text("0  1\n1 -1\n2  0\n3  1\n4  1\n5 -1\n")
    assert_same(scene, annotations)
    assert_same(scene, annotations, class_names=[*NAMES, "in no photo"])
    assert_same(scene, annotations, images=Path("VOC/JPEGImages"))
    with pytest.raises(ValueError, match="has no class names"):
        assert_same(scene, annotations, class_names=None)


@pytest.mark.parametrize(("framework", "first", "last"), [("detectron2", 1, 0), ("mmdet", 1, 1)])
def test_voc_counts_pixels_as_the_framework_reads_them(scene, framework, first, last):
    write_voc(scene[0], first, last)
    for rows in scene[1].values():
        rows["labels"] -= 1
    assert_same(scene, "VOC", framework=framework, class_names=NAMES[1:])


def test_a_difficult_object_is_neither_missed_nor_found(scene):
    box = "<bndbox><xmin>200</xmin><ymin>0</ymin><xmax>230</xmax><ymax>30</ymax></bndbox>"
    write_voc(scene[0], more=f"<object><name>cat</name><difficult>1</difficult>{box}</object>")
    rows = scene[1][2]
    more = {"boxes": [[200, 0, 230, 30]], "labels": [3], "scores": [0.0001]}
    scene[1][2] = {name: np.concatenate([rows[name], more[name]]) for name in rows}
    assert_same(scene, "VOC")


def write_yolo(data, labels, photos, polygons=False):
    for folder in (labels, Path(photos).parent):
        Path(folder).mkdir(parents=True, exist_ok=True)
    shutil.copytree("images", photos, dirs_exist_ok=True)
    for image in range(5):
        lines = []
        for label, x, y, w, h in objects_of(data, image):
            points = (
                [x, y, x + w, y, x + w, y + h, x, y + h]
                if polygons
                else [x + w / 2, y + h / 2, w, h]
            )
            shares = np.reshape(points, (-1, 2)) / [WIDTH, HEIGHT]
            lines.append(" ".join(map(str, [label - 1, *shares.ravel()])))
        Path(labels, f"{image}.txt").write_text("\r\n".join(lines) + "\r\n\r\n", "utf-8-sig")


LAYOUTS = {
    "ultralytics": ("set/labels/val", "set/images/val", "set/labels/val", "set/data.yaml"),
    "whole": ("set/labels/val", "set/images/val", "set", "set/data.yaml"),
    "roboflow": ("set/valid/labels", "set/valid/images", "set/valid", "set/data.yaml"),
    "labelImg": ("set", "set", "set", "set/classes.txt"),
    "darknet": ("set/obj_train_data", "set/obj_train_data", "set", "set/obj.names"),
    "CVAT": ("set/obj_Test_data", "set/obj_Test_data", "set/obj_Test_data", "set/obj.names"),
    "flat": ("set/valid", "set/valid", "set/valid", "set/data.yaml"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("polygons", [False, True])
def test_yolo(scene, layout, polygons):
    labels, photos, annotations, names = LAYOUTS[layout]
    write_yolo(scene[0], labels, photos, polygons)
    if layout != "labelImg":
        Path("set/train.txt").write_text("data/obj_train_data/0.png")
    Path("set/other.yaml").write_text("a: 1\n---\nb: 2")
    Path(photos, "0.png.aux.xml").write_text("<PAMDataset/>")
    assert_same(scene, annotations)  # by position
    assert_same(scene, annotations, class_names=None)
    listed = "names:\n  0: traffic light\n  1: no\n  2: cat\n"
    Path(names).write_text(listed if names.endswith("yaml") else "\n".join(NAMES[1:]))
    for rows in scene[1].values():
        rows["labels"] = 4 - rows["labels"]
    assert_same(scene, annotations, class_names=[NAMES[0], *NAMES[:0:-1]])


def test_a_root_with_a_part_for_training_says_that_it_counts(scene):
    for part in ("train", "val"):
        write_yolo(scene[0], f"set/obj_{part}_data", f"set/obj_{part}_data")
    found = dict(enumerate([*scene[1].values()] * 2))
    with pytest.warns(UserWarning, match="those of obj_train_data too"):
        assert replayed(None, found, annotations="set", images=None)["photos"] == 12


def test_yolo_poses_get_the_figures_of_cocos():
    data, found = made_up(8, points=3, most=20)
    data["annotations"] = [each for each in data["annotations"] if not each.pop("iscrowd")]
    Path("labels").mkdir()
    Path("data.yaml").write_text(f"kpt_shape: [3, 3]\nnames: {[f'class {n}' for n in range(8)]}")
    for image in range(8):
        lines = []
        for each in (each for each in data["annotations"] if each["image_id"] == image):
            del each["area"], each["segmentation"]
            x, y, w, h = np.divide(each["bbox"], [WIDTH, HEIGHT] * 2)
            points = np.divide(each["keypoints"], [WIDTH, HEIGHT, 1] * 3)
            lines.append(
                " ".join(map(str, [each["category_id"], x + w / 2, y + h / 2, w, h, *points]))
            )
        Path(f"labels/photo {image}.txt").write_text("\n".join(lines))
        del found[image]["masks"]
    Path("0.png").unlink()
    options = Options(sigmas=[0.05] * 3, class_names=[f"class {n}" for n in range(1, 8)])
    expected = replayed(data, found, Options(sigmas=options.sigmas))["keypoints"]
    assert replayed(None, found, options, "labels")["keypoints"] == pytest.approx(expected)
    assert expected["AP"] > 0.05


BAD_FILES = {
    "line 2 of labels/0.txt.* not shares": ("0.txt", "0 .5 .5 .1 .1\n0 50 50 10 10"),
    "5 numbers after the class": ("0.txt", "0 .5 .5 .1 .1 0.9"),
    "could not convert": ("0.txt", "0 0,5 0,5 0,1 0,1"),
    "not a class's number": ("0.txt", "0.5 .5 .5 .1 .1"),
    "most photos have no file": ("0.txt", "0 .5 .5 .1 .1"),
    "line 2 of labels/0.txt is not in DOTA": ("0.txt", "gsd:0.1\n1 2 3 4 ship"),
    "0.xml is not in VOC.* no element": ("0.xml", "<annotation>"),
    "begins with <annotations>": ("0.xml", "<annotations/>"),
    "lacks its bndbox/xmin": ("0.xml", "<annotation><object><name>a</name></object></annotation>"),
    "name one, such as labels/a.json": ("a.json", "{}"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_fault_in_a_folder_is_named(scene, cause):
    name, text = BAD_FILES[cause]
    Path("labels").mkdir()
    Path("labels", name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        assert_same(scene, "labels")


BOX = np.array([100, 90, 120, 30, 0.6])
POINTS = corners(BOX).ravel().tolist()
ROTATED = {
    "four corners": {"segmentation": [corners(BOX)[::-1].ravel().tolist()]},
    "closed": {"bbox": [0, 0, 1, 1], "segmentation": [POINTS + POINTS[:2]]},
    "with a dent": {"segmentation": [[*POINTS, 100, 90]]},
    "CVAT": {"bbox": [40, 75, 120, 30], "attributes": {"rotation": math.degrees(0.6)}},
    "degrees": {"bbox": [100, 90, 120, 30, -math.degrees(0.6)]},
    "radians": {"bbox": BOX.tolist()},
    "DOTA": f"imagesource:GoogleEarth\ngsd:null\n{' '.join(map(str, POINTS))} small-vehicle 1",
    "YOLO": " ".join(map(str, [0, *(corners(BOX) / [WIDTH, HEIGHT]).ravel()])),
    "roLabelImg": "<annotation><object><name>small vehicle</name><robndbox><cx>100</cx><cy>90</cy>"
    "<w>120</w><h>30</h><angle>0.6</angle></robndbox></object></annotation>",
}


def rotated_scores(truth, guess, options=None, convention="le90"):
    """The second class is only found, and the third only annotated if the format can say so."""
    data, _ = made_up(1)
    Path("0.png").unlink()
    names = ["small vehicle", "ship", "plane"]
    rows = {"boxes": guess[None], "corners": corners(guess[None]), "scores": np.ones(1)}
    found = {
        0: {name: values.repeat(2, 0) for name, values in rows.items()} | {"labels": np.arange(2)}
    }
    settings = {"framework": "mmdet", "box_convention": convention, "class_names": names}
    if isinstance(truth, str):
        Path("labels").mkdir()
        Path("labels/photo 0.xml" if "<" in truth else "labels/photo 0.txt").write_text(truth)
        return replayed(None, found, options, "labels", **settings)
    data["categories"] = [{"id": n, "name": name} for n, name in enumerate(names)]
    data["annotations"] = [truth | {"image_id": 0, "category_id": n} for n in (0, 2)]
    return replayed(data, found, options, **settings)


@pytest.mark.parametrize("form", ROTATED)
@pytest.mark.parametrize("turn", [0.05, 0.15, 1.5])
def test_rotated_boxes_are_scored_by_their_own_overlap(form, turn):
    guess = np.array([102, 90, 118, 31, 0.6 + turn])
    first, second = (shapely.Polygon(corners(each)) for each in (BOX, guess))
    overlap = first.intersection(second).area / first.union(second).area
    scores = rotated_scores(ROTATED[form], guess)
    precision = next(iter(scores["classes"]["bbox"].values()))
    assert precision == pytest.approx(np.mean(overlap >= np.arange(0.5, 0.96, 0.05)))
    assert next(iter(scores["best_by_class"].values()))["recall"] == (overlap >= 0.5)


def test_a_mask_gives_its_least_rectangle():
    runs = run_lengths.frPyObjects([POINTS], *SIZE)[0]
    scores = rotated_scores({"segmentation": runs | {"counts": runs["counts"].decode()}}, BOX)
    assert scores["classes"]["bbox"]["small vehicle"] > 0.85


def test_rotated_boxes_in_shares_are_refused():
    with pytest.raises(ValueError, match="seem to be shares"):
        rotated_scores({"segmentation": [[value / 240 for value in POINTS]]}, BOX)


def test_small_angles_are_not_taken_for_degrees():
    with pytest.raises(ValueError, match="--angles radians"):
        rotated_scores(ROTATED["radians"], BOX, convention="degrees")
    scores = rotated_scores(ROTATED["radians"], BOX, Options(angles="radians"), "degrees")
    assert scores["classes"]["bbox"]["small vehicle"] == pytest.approx(1)


def test_lvis_gets_the_figures_of_its_own_tool(monkeypatch):
    monkeypatch.setattr(np, "float", float, raising=False)  # which that tool still uses
    monkeypatch.setitem(sys.modules, "cv2", types.ModuleType("cv2"))  # which only its drawing needs
    monkeypatch.syspath_prepend(ROOT / ".venv/runtimes/lvis")
    import lvis

    data, found = made_up(24, most=330)
    for each in data["annotations"]:
        del each["iscrowd"], each["keypoints"]
    for image in data["images"]:
        own = {
            each["category_id"] for each in data["annotations"] if each["image_id"] == image["id"]
        }
        image["coco_url"] = f"http://images.example/val2017/{image.pop('file_name')}"
        image["neg_category_ids"] = sorted({1, 2, 7} - own)[: image["id"] % 3]
        image["not_exhaustive_category_ids"] = sorted(own)[: image["id"] % 2]
        del found[image["id"]]["keypoints"]
    for category, frequency in zip(data["categories"], "rcff", strict=True):
        category["frequency"] = frequency
    scores = replayed(data, found)
    for kind, field in (("bbox", "bbox"), ("segm", "segmentation")):
        fields = ("image_id", "category_id", "score", field)
        results = [{name: each[name] for name in fields} for each in as_results(found)]
        truth = lvis.LVIS("truth.json")
        evaluation = lvis.LVISEval(truth, lvis.LVISResults(truth, results), kind)
        evaluation.run()
        expected = {name: None if v < 0 else v for name, v in evaluation.get_results().items()}
        assert scores[kind] == pytest.approx(expected, abs=1e-9)
        assert 0.05 < expected["AP"] < 0.9
