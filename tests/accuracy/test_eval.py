"""`roideploy eval`, against pycocotools."""

import contextlib
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from pycocotools import mask as run_lengths

from roideploy._detector.rotated import corners
from roideploy._detector.settings import Settings
from roideploy_export._commands.evaluate import Candidate, Evaluation, Rules
from support import cli, constant_detector, detectors, shapes
from support.paths import ROOT
from support.scored import by_pycocotools, evaluated

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

HERE = Path()
SIZE = (200, 240)


def runs_of(mask):
    runs = run_lengths.encode(np.asfortranarray(mask, np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def as_results(images):
    for image, found in images.items():
        for n, (x1, y1, x2, y2) in enumerate(found["boxes"].tolist()):
            yield {
                "image_id": image,
                "category_id": int(found["labels"][n]),
                "score": float(found["scores"][n]),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "segmentation": found["masks"][n],
                "keypoints": found["keypoints"][n].ravel().tolist() if "keypoints" in found else [],
            }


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


def outline(box):
    x1, y1, x2, y2 = map(float, box)
    return [[x1, y1, x2, y1, x2, y2, (x1 + x2) / 2, y2]]


def made_up(photos, points=17, most=130):
    """Crowds, polygons, both kinds of runs, tied scores, empty photos and too many detections."""
    random, images, objects, found = np.random.default_rng(0), [], [], {}
    Image.new("RGB", SIZE[::-1]).save("0.png")
    for image in random.permutation(photos).tolist():
        shutil.copyfile("0.png", f"photo {image}.png")
        images.append({"id": image, "file_name": f"photo {image}.png"})
        images[-1] |= {"height": SIZE[0], "width": SIZE[1]}
        starts = random.uniform(0, 80, (5, 2))
        boxes = np.hstack([starts, starts + random.uniform(8, 120, (5, 1))])
        labels, spots = random.choice([1, 2, 7], 5), random.uniform(0, 200, (5, points, 3))
        spots[..., 2] = random.integers(0, 3, (5, points)) * (random.random((5, 1)) > 0.2)
        for box, label, spot in zip(boxes[: image % 6], labels, spots, strict=False):
            mask = run_lengths.frPyObjects(outline(box), *SIZE)[0]
            pixels = run_lengths.decode(mask)
            flat = pixels.ravel("F")
            counts = np.diff(np.flatnonzero(np.diff(flat, prepend=0, append=2)), prepend=0).tolist()
            forms = [outline(box), runs_of(pixels), mask | {"counts": counts}]
            record = {
                "id": len(objects) + 1,
                "image_id": image,
                "category_id": int(label),
                "bbox": [*box[:2], *(box[2:] - box[:2])],
                "segmentation": forms[len(objects) % 3],
                "area": float(run_lengths.area(mask)),
                "iscrowd": int(random.random() < 0.15),
                "keypoints": spot.ravel().tolist(),
                "num_keypoints": int((spot[:, 2] > 0).sum()),
            }
            objects.append(record)
        chosen = random.integers(0, 5, [0, 3, 12, most][image % 4])
        guesses = boxes[chosen] + random.normal(0, 2, (len(chosen), 4))
        guesses[:, 2:] = np.maximum(guesses[:, 2:], guesses[:, :2] + 1)
        found[image] = {
            "boxes": guesses,
            "labels": np.where(len(chosen) > 100, 1, labels[chosen]),
            "scores": random.random(len(chosen)).round(1),
            "masks": [run_lengths.frPyObjects(outline(box), *SIZE)[0] for box in guesses],
            "keypoints": spots[chosen] + random.normal(0, 3, (len(chosen), points, 3)),
        }
    categories = [{"id": key, "name": f"class {key}"} for key in (7, 1, 2, 5)]
    return {"images": images, "annotations": objects, "categories": categories}, found


def replayed(data, found, rules=None, **settings):
    """The scores of a detector that gives these detections."""
    if data:
        Path("truth.json").write_text(json.dumps(data))
    answers = (found[image] for image in sorted(found))
    facts = Settings(1, 1, None, 1, [0] * 3, [1] * 3, **settings)
    with contextlib.closing(Evaluation("truth.json", HERE, rules or Rules())) as evaluation:
        return evaluation.score(Candidate("replay", facts, lambda _: next(answers))).to_json()


@pytest.mark.parametrize("points", [17, 3])
def test_hard_cases_get_the_figures_of_pycocotools(points):
    data, found = made_up(16, points)
    sigmas = None if points == 17 else [0.02, 0.05, 0.2]
    scores = replayed(data, found, Rules(sigmas=sigmas))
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
    assert replayed(None, found) | {"ms": 0} == expected | {"ms": 0}


@pytest.mark.filterwarnings("ignore:replay finds almost nothing")
@pytest.mark.parametrize("form", ["polygon", "degrees"])
@pytest.mark.parametrize("turn", [0.05, 0.15, 0.4, 1.5])
def test_rotated_boxes_are_scored_by_their_own_overlap(form, turn):
    box, guess = np.array([[100, 90, 120, 30, 0.6], [102, 90, 118, 31, 0.6 + turn]])
    first, second = (shapely.Polygon(corners(each)) for each in (box, guess))
    overlap = first.intersection(second).area / first.union(second).area
    data, _ = made_up(1)
    record = {"image_id": 0, "category_id": 1, "bbox": [100, 90, 120, 30, -np.degrees(0.6)]}
    if form == "polygon":
        record |= {"bbox": [0, 0, 1, 1], "segmentation": [corners(box)[::-1].ravel().tolist()]}
    rows = {"boxes": guess[None], "corners": corners(guess[None]), "scores": np.ones(1)}
    found = {0: rows | {"labels": np.zeros(1, int)}}
    rotated = {"framework": "mmdet", "box_convention": "le90"}
    scores = replayed(data | {"annotations": [record]}, found, **rotated)
    assert scores["bbox"]["AP"] == pytest.approx(np.mean(overlap >= np.arange(0.5, 0.96, 0.05)))


def test_memory_does_not_follow_the_photos():
    """Only the last step grows, by the detections of one class."""
    data, found = made_up(100, most=12)
    peaks = []
    for limit in (10, None):
        Path("truth.json").write_text(json.dumps(data))
        answers, used = (found[image] for image in sorted(found)), []

        def detect(_, answers=answers, used=used):
            used[:] = [tracemalloc.get_traced_memory()[0]]
            return {k: v for k, v in next(answers).items() if k != "keypoints"}

        facts = Settings(1, 1, None, 1, [0] * 3, [1] * 3)
        with contextlib.closing(Evaluation("truth.json", HERE, Rules(limit))) as evaluation:
            tracemalloc.start()
            try:
                evaluation.score(Candidate("replay", facts, detect))
            finally:
                tracemalloc.stop()
        peaks += used
    assert peaks[1] - peaks[0] < 90 * 1000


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
    small["categories"][1]["name"] = "Cat"
    assert "only the model has 'cat'; only the file has 'Cat'" in cli.fails(
        "eval", *arguments(small)
    )
    shared = evaluated(HERE, *arguments(small, "--shared-classes"))
    assert shared["classes"]["bbox"] == pytest.approx({"[red]dog": 1})
    for names, expected in (("Cat\n[red]dog", 1), ("[red]dog\nCat", 0)):
        Path("names.txt").write_text(names)
        scores = evaluated(HERE, *arguments(small, "--classes", "names.txt"))
        assert scores["bbox"]["AP"] == pytest.approx(expected)


def test_a_model_without_names_goes_by_its_framework(small):
    constant_detector.save()
    assert "count from 1" in cli.fails("eval", *arguments(small))
    small["categories"] = [{"id": 1, "name": "cat"}]
    small["annotations"] = [small["annotations"][0] | {"category_id": 1}]
    assert "gives the label 2" in cli.fails("eval", *arguments(small))
    small["categories"] += [{"id": 0, "name": "first"}, {"id": 50, "name": "last"}]
    for framework in ("torchvision", "mmdet"):
        constant_detector.save(framework=framework)
        assert evaluated(HERE, *arguments(small))["bbox"]["AP"] == pytest.approx(1)


FAULTS = {
    "lacks 1 of the 2 photos": lambda d: d["images"].append({"id": 1, "file_name": "b.png"}),
    "has no photo of": lambda d: d["images"][0].update(file_name="b.png"),
    "two of its images have one id": lambda d: d["images"].append(d["images"][0]),
    "if its EXIF tag turns it, give --exif": lambda d: d["images"][0].update(height=128, width=64),
    "has no annotated objects": lambda d: d["annotations"].clear(),
    "it lacks 'categories'": lambda d: d.pop("categories"),
    "two categories that are called": lambda d: d["categories"][0].update(name="cat"),
    "the category id 3": lambda d: d["annotations"][0].update(category_id=3),
    "the image id '9'": lambda d: d["annotations"][0].update(image_id="9"),
    "lacks its image_id": lambda d: d["annotations"][0].pop("image_id"),
    "it lacks 'bbox'": lambda d: d["annotations"][0].pop("bbox"),
    "not x, y, width and height": lambda d: d["annotations"][0].update(bbox=[9, 9, -1, 1]),
    "its bbox is rotated": lambda d: d["annotations"][0].update(bbox=[9, 9, 1, 1, 0]),
    "past a million": lambda d: d["annotations"][0].update(segmentation=[[0, 0, 1e12, 0, 0, 1]]),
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


def test_a_folder_of_annotations_is_called_a_folder(small):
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
    "is LVIS's": lambda d: d["images"][0].update(neg_category_ids=[]),
    "all of its objects lack them": lambda d: [
        a.update(segmentation=[[]]) for a in d["annotations"]
    ],
    "finds almost nothing": lambda d: [
        a.update(bbox=[0.1, 0.1, 0.5, 0.5]) for a in d["annotations"]
    ],
}


@pytest.mark.parametrize("warning", DOUBTS)
def test_a_figure_that_may_mislead_gets_a_warning(small, warning):
    DOUBTS[warning](small)
    assert warning in cli.succeeds("eval", *arguments(small)).err


def test_names_match_however_their_accents_are_encoded(small):
    constant_detector.save(names=["__background__", "caf\u00e9", "[red]dog"])
    small["categories"][1]["name"] = "cafe\u0301"
    assert evaluated(HERE, *arguments(small))["bbox"]["AP"] == pytest.approx(1)
