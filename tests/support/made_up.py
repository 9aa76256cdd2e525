"""A made-up data set with made-up detections, which are scored with no model."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as run_lengths

from roideploy._detector.rotated import corners
from roideploy._detector.settings import Settings
from roideploy_export._data_sets.evaluation import Evaluation, Options
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.photos import locate_photos
from support.coco import runs_of

SIZE = (200, 240)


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
    return {"info": {}, "images": images, "annotations": objects, "categories": categories}, found


def replayed(data, found, options=None, annotations="truth.json", images=Path(), **settings):
    """The scores of a detector that gives these detections, in the order of their keys."""
    if data:
        Path(annotations).write_text(json.dumps(data))
    answers = (found[image] for image in sorted(found))
    facts = Settings(1, 1, None, 1, [0] * 3, [1] * 3, **settings)
    with contextlib.closing(read_data_set(annotations)) as truth:
        photos = locate_photos(truth, images, skip_missing=False)
        evaluation = Evaluation(truth, photos, "replay", facts, options or Options())
        return evaluation.score(lambda _: next(answers)).to_json() | {"ms": 0}


def rotated_scene(photos=6):
    """By photo, objects and then detections, as boxes with clockwise radians and labels from 0.

    Objects come in close pairs, on which Pascal VOC's rule of matching and COCO's differ.
    """
    random, scene = np.random.default_rng(0), {}
    for image in range(photos):
        Image.new("RGB", SIZE[::-1]).save(f"{image}.png")
        boxes = random.uniform([50, 50, 40, 15, -1.5], [150, 150, 90, 40, 1.5], (3, 5)).repeat(2, 0)
        boxes[1::2, :2] += 3
        labels, chosen = random.integers(0, 3, 3).repeat(2), random.integers(0, 6, 12)
        guesses = boxes[chosen] + random.normal(0, [3, 3, 3, 3, 0.1], (12, 5))
        found = {"boxes": guesses, "corners": corners(guesses), "scores": random.random(12)}
        found["labels"] = np.where(random.random(12) < 0.8, labels[chosen], 0)
        scene[image] = {"boxes": boxes, "labels": labels}, found
    return scene


def as_data_set(scene, bbox):
    """In COCO's format, where `bbox` spells a rotated box."""
    objects = [
        {"image_id": image, "category_id": label + 1, "bbox": bbox(box), "area": box[2] * box[3]}
        for image, (truth, _) in scene.items()
        for box, label in zip(truth["boxes"].tolist(), truth["labels"].tolist(), strict=True)
    ]
    sides = {"height": SIZE[0], "width": SIZE[1]}
    return {
        "info": {},
        "images": [{"id": image, "file_name": f"{image}.png"} | sides for image in scene],
        "annotations": [each | {"id": n, "iscrowd": 0} for n, each in enumerate(objects, 1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate("abc", 1)],
    }
