"""Detections in COCO's JSON format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from roideploy._detector.masks import covered
from roideploy._detector.resize import Array
from roideploy._detector.results import enclosing_boxes


def _run_lengths(mask: Array) -> dict[str, Any]:
    """COCO's compressed form: runs down the columns, from a run of zeros on."""
    flat = mask.ravel(order="F")
    edges = np.flatnonzero(np.diff(flat, prepend=False))
    runs = np.diff(edges, prepend=0, append=flat.size)
    runs[3:] = runs[3:] - runs[1:-2]
    letters = []
    for value in runs.tolist():
        # Signed, five bits to a letter from the lowest up. A sixth bit says that more follow.
        while not -16 <= value < 16:
            letters.append(48 + 32 + (value & 31))
            value >>= 5
        letters.append(48 + (value & 31))
    return {"size": list(mask.shape), "counts": bytes(letters).decode()}


class Collection:
    def __init__(self, class_names: list[str] | None, first_label: int) -> None:
        self._names = class_names
        self._first_label = first_label
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def name_of(self, label: int) -> str:
        return self._names[label] if self._names and label < len(self._names) else str(label)

    def add(self, file_name: str, image: Array, found: Mapping[str, Array]) -> None:
        image_id = len(self._images) + 1
        self._images.append(
            {
                "id": image_id,
                "file_name": file_name,
                "height": image.shape[0],
                "width": image.shape[1],
            }
        )
        for n, (x1, y1, x2, y2) in enumerate(enclosing_boxes(found).tolist()):
            annotation = {
                "id": len(self._annotations) + 1,
                "image_id": image_id,
                "category_id": int(found["labels"][n]),
                "score": round(float(found["scores"][n]), 5),
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "iscrowd": 0,
            }
            if "corners" in found:
                box = found["boxes"][n].tolist()
                annotation |= {
                    "segmentation": [[round(v, 2) for v in found["corners"][n].ravel().tolist()]],
                    "rotated_bbox": [*(round(value, 2) for value in box[:4]), round(box[4], 5)],
                    "area": round(box[2] * box[3], 2),
                }
            if "masks" in found:
                mask = covered(found["masks"][n])
                annotation |= {
                    "segmentation": _run_lengths(mask),
                    "area": int(np.count_nonzero(mask)),
                }
            if "keypoints" in found:
                points = found["keypoints"][n]
                annotation |= {
                    "keypoints": [round(v, 2) for v in points.ravel().tolist()],
                    "num_keypoints": len(points),
                }
            self._annotations.append(annotation)

    def to_json(self) -> dict[str, Any]:
        named = range(self._first_label, len(self._names or ()))
        labels = {*named, *(annotation["category_id"] for annotation in self._annotations)}
        categories = [{"id": label, "name": self.name_of(label)} for label in sorted(labels)]
        return {
            "info": {},
            "images": self._images,
            "annotations": self._annotations,
            "categories": categories,
        }
