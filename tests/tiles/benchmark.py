"""Tiles beside SAHI's and supervision's slicers, and on huge TIFFs: `make bench-tiles`."""

import argparse
import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import supervision
import tifffile
from pycocotools import mask as coco_masks
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from sahi.utils.cv import get_coco_segmentation_from_bool_mask

import roideploy
from roideploy._detector import tiles
from roideploy_export import export
from roideploy_export._io.table import print_rows
from support import shapes
from support.mosaics import SCENE, Mosaic

TILE, OVERLAP = 128, 26
# Its peak is read from the kernel's record for this process alone.
ALONE = """
import sys, time, roideploy
steps, start = [], time.perf_counter()
sizes = dict.fromkeys(("tile", "min_size", "max_size"), 512)
detector = roideploy.Detector(sys.argv[1], progress=lambda *step: steps.append(step), **sizes)
found = detector(sys.argv[2])
seconds, status = time.perf_counter() - start, open("/proc/self/status").read()
print(len(steps), seconds, status.split("VmHWM:")[1].split()[0], (found["scores"] > 0.9).sum())
"""


@contextlib.contextmanager
def timing(*methods):
    """Yields a list that gets the seconds of each call of those."""
    seconds = []

    def timed(method):
        def call(*arguments):
            start, result = time.perf_counter(), method(*arguments)
            seconds.append(time.perf_counter() - start)
            return result

        return call

    with contextlib.ExitStack() as stack:
        for owner, name in methods:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield seconds


def record(label, score, corners, runs):
    x1, y1, x2, y2 = map(float, corners)
    facts = {"image_id": 1, "category_id": int(label), "score": float(score)}
    return facts | {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": runs}


def ours(model, pixels):
    """Each of these gives COCO's records, and the seconds that the merging took."""
    steps = ((tiles, "Joined"), (tiles, "merged"), (tiles.Grid, "windows_around"))
    with timing(*steps) as seconds:
        found = roideploy.Detector(model, tile=TILE, overlap=OVERLAP)(pixels)
    return found.to_coco(1), sum(seconds)


class ForSahi(DetectionModel):
    masks = 0

    def set_model(self, model):
        self.model = model

    def perform_inference(self, image):
        self._original_predictions = self.model(image)

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list, full_shape_list
    ):
        found, predictions = self._original_predictions, []
        for n, name in enumerate(found.names):
            if outline := get_coco_segmentation_from_bool_mask(found["masks"][n, 0] > 0.5):
                facts = int(found["labels"][n]), name, outline, float(found["scores"][n])
                place = np.ravel(shift_amount_list).tolist(), np.ravel(full_shape_list).tolist()
                predictions.append(ObjectPrediction(found["boxes"][n].tolist(), *facts, *place))
        ForSahi.masks += len(predictions)
        self._object_prediction_list_per_image = [predictions]


def sahi(model, pixels, kind, metric, whole_too):
    peer, share = ForSahi(model=roideploy.Detector(model), device="cpu"), OVERLAP / TILE
    result = get_sliced_prediction(
        *(pixels, peer, TILE, TILE, share, share, whole_too, kind, metric), verbose=0
    )
    records = []
    for each in result.object_prediction_list:
        runs = coco_masks.merge(coco_masks.frPyObjects(each.mask.segmentation, *pixels.shape[:2]))
        runs["counts"] = runs["counts"].decode()
        records.append(record(each.category.id, each.score.value, each.bbox.to_xyxy(), runs))
    return records, result.durations_in_seconds["postprocess"]


def by_supervision(model, pixels, kind, metric):
    detector = roideploy.Detector(model, masks="rle")
    slicer = supervision.InferenceSlicer(
        *(lambda tile: detector(tile).to_supervision(), TILE, OVERLAP, kind),
        overlap_metric=metric,
        compact_masks=True,
    )
    with timing((slicer, "_merge_and_filter")) as seconds:
        found = slicer(pixels)
    masks = found.mask.to_coco_rle(compressed=True)
    return list(map(record, found.class_id, found.confidence, found.xyxy, masks)), sum(seconds)


WAYS = {
    "roideploy": (ours,),
    "SAHI, its defaults": (sahi, "GREEDYNMM", "IOS", True),
    "SAHI, the tiles alone": (sahi, "GREEDYNMM", "IOS", False),
    "SAHI, the tiles alone, NMS": (sahi, "NMS", "IOU", False),
    "supervision, its defaults": (by_supervision, "non_max_suppression", "IOU"),
    "supervision, merging by IoS": (by_supervision, "non_max_merge", "IOS"),
}


def accuracy(model, _folder):
    mosaic = Mosaic(10, 10)
    results = {"the scenes one by one": mosaic.one_by_one(roideploy.Detector(model))}
    results |= {name: way(model, mosaic.pixels, *how)[0] for name, (way, *how) in WAYS.items()}
    with contextlib.redirect_stdout(None):
        rows = [[k, *(f"{ap:.3f}" for ap in mosaic.precisions(v))] for k, v in results.items()]
    print_rows(["100 scenes", "box AP", "mask AP"], rows, numeric=True)


def scenes(count):
    """Without their truth, which would take long."""
    pictures = [shapes.picture(seed)[0] for seed in range(count**2)]
    return np.vstack([np.hstack(pictures[n : n + count]) for n in range(0, count**2, count)])


def merging(model, _folder):
    pixels, rows = scenes(35), []
    for name, (way, *how) in WAYS.items():
        ForSahi.masks, start = 0, time.perf_counter()
        records, seconds = way(model, pixels, *how)
        whole = time.perf_counter() - start
        rows.append(
            [
                name,
                str(ForSahi.masks or ""),
                str(len(records)),
                f"{seconds:.3f}",
                f"{whole:.1f}",
            ]
        )
    print_rows(["", "masks", "merged to", "merging, s", "all, s"], rows, numeric=True)


def huge_files(model, folder):
    """Each stored tile has one scene on a flat ground."""
    blocks, rows = np.full((16, 512, 512, 3), 50, np.uint8), []
    for n, block in enumerate(blocks):
        block[20 * n :, 20 * n :][: SCENE[0], : SCENE[1]] = shapes.picture(n)[0]
    for side in (10_000, 30_000):
        path, stored = (
            folder / "huge.tif",
            itertools.islice(itertools.cycle(blocks), (-(-side // 512)) ** 2),
        )
        layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (512, 512)}
        tifffile.imwrite(path, stored, compression="zlib", compressionargs={"level": 1}, **layout)
        printed = subprocess.check_output([sys.executable, "-c", ALONE, model, path], text=True)
        count, seconds, peak, objects = map(float, printed.split())
        figures = (side, count, objects, seconds, 1000 * seconds / count, peak / 1000)
        rows.append([f"{figure:,.{figure < 100:d}f}" for figure in figures])
    print_rows(["side", "tiles", "objects", "s", "ms for a tile", "peak, MB"], rows, numeric=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, merging, huge_files)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    with tempfile.TemporaryDirectory() as name:
        chosen, path = parser.parse_args().only, Path(name, "model.onnx")
        export(shapes.trained(), None, path, exporter="torchscript", class_names=shapes.CLASS_NAMES)
        for part in chosen:
            parts[part](path, Path(name))
