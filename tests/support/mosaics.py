"""Large pictures for the trained detector, with their truth as COCO's records."""

import itertools

import numpy as np

from support import shapes
from support.coco import runs_of
from support.scored import by_pycocotools

SCENE = 128, 160


def placed(mask, top, left, size):
    """A small mask as runs of a picture of that size."""
    whole = np.zeros(size, np.uint8, order="F")
    whole[top : top + mask.shape[0], left : left + mask.shape[1]] = mask
    return runs_of(whole)


def records_of(rows, top, left, size):
    """From a scene's boxes, labels, dense masks and any scores."""
    for n, (x1, y1, x2, y2) in enumerate(rows["boxes"].tolist()):
        mask = rows["masks"][n].squeeze() > 0.5
        yield {
            "image_id": 1,
            "category_id": int(rows["labels"][n]),
            "bbox": [x1 + left, y1 + top, x2 - x1, y2 - y1],
            "segmentation": placed(mask, top, left, size),
            "area": int(mask.sum()),
            "iscrowd": 0,
        } | ({"score": float(rows["scores"][n])} if "scores" in rows else {})


class Mosaic:
    """Generated scenes side by side."""

    def __init__(self, rows, columns, seed=3_000_000):
        self.size = rows * SCENE[0], columns * SCENE[1]
        self.pixels, self.scenes, objects = np.zeros((*self.size, 3), np.uint8), [], []
        for n, (row, column) in enumerate(itertools.product(range(rows), range(columns))):
            (pixels, truth), top, left = shapes.picture(seed + n), row * SCENE[0], column * SCENE[1]
            self.pixels[top : top + SCENE[0], left : left + SCENE[1]] = pixels
            self.scenes.append((pixels, top, left))
            objects += records_of(truth, top, left, self.size)
        image = {"id": 1, "file_name": "mosaic.png", "height": self.size[0], "width": self.size[1]}
        self.data = {
            "images": [image],
            "annotations": [each | {"id": n} for n, each in enumerate(objects, 1)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(shapes.CLASS_NAMES, 1)],
        }

    def one_by_one(self, detector):
        return [
            record
            for pixels, top, left in self.scenes
            for record in records_of(detector(pixels), top, left, self.size)
        ]

    def precisions(self, records):
        """pycocotools' AP of the boxes and of the masks, with no limit on the detections."""
        by_class = (by_pycocotools(self.data, records, k, limit=10**6)[1] for k in ("bbox", "segm"))
        return np.array([np.mean(figures) for figures in by_class])
