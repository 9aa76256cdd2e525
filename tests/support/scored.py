"""The trained detector's file, and annotated pictures on which to score it."""

import contextlib
import io
import json
from types import SimpleNamespace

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


def by_pycocotools(data, results, kind, sigmas=None):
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
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    by_class = evaluation.eval["precision"][..., 0, -1].mean((0, 1))
    return [[None if v < 0 else v for v in values] for values in (evaluation.stats, by_class)]


def evaluated(folder, *arguments):
    cli.succeeds("eval", *arguments, "--json", folder / "scores.json")
    return json.loads((folder / "scores.json").read_text())


def assert_scores_alike(folder, photo, exported, *source):
    """A framework's own run and its export both find what `detect` reports of that export."""
    (folder / "photos").mkdir()
    Image.fromarray(photo).save(folder / "photos" / "1.png")
    cli.succeeds("detect", exported, folder / "photos", "-o", folder / "found")
    options = ("--annotations", folder / "found/detections.json", "--images", folder / "photos")
    for scores in evaluated(folder, exported, *source, *options, "--shared-classes")["models"]:
        assert min(scores[kind]["AP"] for kind in scores["classes"]) > 0.9, scores
