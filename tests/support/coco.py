"""COCO's average precision, by pycocotools."""

import contextlib
import io
import json

import numpy as np
from PIL import Image
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def runs_of(mask):
    runs = run_lengths.encode(np.asfortranarray(mask, np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def _dataset(results):
    images, annotations = [], []
    for image, result in enumerate(results):
        rows = {name: np.asarray(values) for name, values in result.items()}
        height, width = rows["masks"].shape[-2:]
        images.append({"id": image, "height": height, "width": width})
        for n, (x1, y1, x2, y2) in enumerate(rows["boxes"].tolist()):
            mask = rows["masks"][n].reshape(height, width) > 0.5
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image,
                "category_id": int(rows["labels"][n]),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "segmentation": runs_of(mask),
                "area": int(mask.sum()),
                "iscrowd": 0,
                "score": float(rows["scores"][n]) if "scores" in rows else 1.0,
            }
            annotations.append(annotation)
    categories = [{"id": label} for label in {row["category_id"] for row in annotations}]
    dataset = COCO()
    dataset.dataset = {"images": images, "annotations": annotations, "categories": categories}
    dataset.createIndex()
    return dataset


def average_precisions(truths, results):
    """Those of the boxes and of the masks, over IoU thresholds from 0.5 to 0.95."""
    precisions = []
    with contextlib.redirect_stdout(io.StringIO()):
        for kind in ("bbox", "segm"):
            evaluation = COCOeval(_dataset(truths), _dataset(results), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            precisions.append(float(evaluation.stats[0]))
    return precisions


def write_data_set(folder, pictures, names):
    """Saves pairs of pixels and truths as folder/photos and folder/truth.json, which it returns."""
    (folder / "photos").mkdir(parents=True)
    with contextlib.redirect_stdout(io.StringIO()):
        data = _dataset([truth for _, truth in pictures]).dataset
    for image, (pixels, _) in zip(data["images"], pictures, strict=True):
        image["file_name"] = f"{image['id']}.png"
        Image.fromarray(pixels).save(folder / "photos" / image["file_name"], compress_level=0)
    for annotation in data["annotations"]:
        del annotation["score"]
    data["categories"] = [{"id": n, "name": name} for n, name in enumerate(names, 1)]
    (folder / "truth.json").write_text(json.dumps(data))
    return data
