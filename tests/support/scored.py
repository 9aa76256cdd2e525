"""The trained detector's file, and annotated pictures on which to score it."""

import contextlib
import io
import json
from types import SimpleNamespace

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from roideploy_export import export
from support import cli, coco, shapes


def make_shapes_folder(folder, count=60):
    sizes = [(128, 160), (150, 110), (97, 131)]
    pictures = [shapes.picture(2_000_000 + n, *sizes[n % 3]) for n in range(count)]
    data = coco.write_data_set(folder, pictures, shapes.CLASS_NAMES)
    options = {"exporter": "torchscript", "class_names": shapes.CLASS_NAMES, "check": False}
    export(shapes.trained(), None, folder / "model.onnx", **options)
    return SimpleNamespace(
        model=folder / "model.onnx",
        photos=folder / "photos",
        truth=folder / "truth.json",
        data=data,
        pixels=[pixels for pixels, _ in pictures],
        options=("--annotations", folder / "truth.json", "--images", folder / "photos"),
    )


def by_pycocotools(data, results, kind, sigmas=None, limit=None):
    """Its figures, and each class's AP, with None for its -1."""
    own = ("image_id", "category_id", "score", {"segm": "segmentation"}.get(kind, kind))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = json.loads(json.dumps(data))
        truth.createIndex()
        found = truth.loadRes([{key: result[key] for key in own} for result in results])
        evaluation = COCOeval(truth, found, kind)
        if sigmas is not None:
            evaluation.params.kpt_oks_sigmas = sigmas
        if limit:
            evaluation.params.maxDets[-1] = limit
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    by_class = evaluation.eval["precision"][..., 0, -1].mean((0, 1))
    return [[None if v < 0 else v for v in values] for values in (evaluation.stats, by_class)]


def evaluated(folder, *arguments):
    cli.succeeds("eval", *arguments, "--json", folder / "scores.json")
    return json.loads((folder / "scores.json").read_text())


def with_errors(report):
    """From what `detect` found, a truth that it fits only roughly, with ids from 1."""
    random, objects = np.random.default_rng(0), report["annotations"][::2]
    for each in objects:
        each["category_id"] += 1
        each["bbox"] = (each["bbox"] * random.uniform(1, 1.1, 4)).tolist()
        if "keypoints" in each:
            points = np.reshape(each["keypoints"], (-1, 3)) + random.normal(0, 1, 3)
            each["keypoints"] = np.where([1, 1, 0], points.round(), 2).ravel().tolist()
    categories = [{"id": n + 1, "name": str(n)} for n in range(5)]
    return report | {"annotations": objects, "categories": categories}


def assert_scored_and_quantized(folder, photo, *source):
    """A framework's own run finds what `detect` reports of its export, and int8 much of that."""
    (folder / "photos").mkdir()
    Image.fromarray(photo).save(folder / "photos" / "1.png")
    path, int8 = folder / "model.onnx", folder / "int8.onnx"
    cli.succeeds("export", *source, "-o", path, "--exporter", "torchscript", "--no-check")
    cli.succeeds("detect", path, folder / "photos", "-o", folder / "found")
    cli.succeeds("quantize", path, "-o", int8, "--images", folder / "photos", "--no-check")
    options = ("--annotations", folder / "found/detections.json", "--images", folder / "photos")
    *exact, rounded = evaluated(folder, path, source[0], int8, *source[1:], *options)["models"]
    for scores in exact:
        assert min(scores[kind]["AP"] for kind in scores["classes"]) > 0.95, scores
    assert rounded["bbox"]["AP50"] > 0.3  # seeded weights blow each rounding up
    return list(rounded["classes"])


def assert_segments_scored_and_quantized(folder, photo, *source):
    """The same for the segments of a panoptic model."""
    assert_scored_and_quantized(folder, photo, *source)
    options = ("--annotations", folder / "found/panoptic.json", "--images", folder / "photos")
    models = (folder / "model.onnx", source[0], folder / "int8.onnx")
    *exact, rounded = evaluated(folder, *models, *source[1:], *options)["models"]
    assert min(scores["panoptic"]["PQ"] for scores in exact) > 0.99
    assert 0 < rounded["panoptic"]["PQ"] < 1
