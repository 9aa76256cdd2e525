"""Detections in COCO's two JSON formats: a data set, and a list of results."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from roideploy._detector import rle
from roideploy._detector.results import enclosing_boxes

Record = dict[str, Any]

_RESULT_KEYS = ("image_id", "category_id", "score", "bbox", "segmentation", "keypoints")
_MAX_MEMORY = 2**22  # bytes of detections, beyond which they wait on the disk


def _rounded(values: Any) -> list[float]:
    return [round(value, 2) for value in values.ravel().tolist()]


def _annotations(found: Mapping[str, Any]) -> Iterator[Record]:
    for n, (x1, y1, x2, y2) in enumerate(enclosing_boxes(found).tolist()):
        annotation: Record = {
            "category_id": int(found["labels"][n]),
            "score": round(float(found["scores"][n]), 5),
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "area": round((x2 - x1) * (y2 - y1), 2),
            "iscrowd": 0,
        }
        if "corners" in found:
            box = found["boxes"][n]
            annotation["segmentation"] = [_rounded(found["corners"][n])]
            annotation["rotated_bbox"] = [*_rounded(box[:4]), round(float(box[4]), 5)]
            annotation["area"] = round(float(box[2] * box[3]), 2)
        if "masks" in found:
            annotation |= {"segmentation": found["masks"][n], "area": rle.area(found["masks"][n])}
        if "keypoints" in found:
            points = found["keypoints"][n]
            # detectron2's third number is a probability, which is often below 0.01.
            triples = [(round(x, 2), round(y, 2), float(f"{v:.4g}")) for x, y, v in points.tolist()]
            flat = [value for triple in triples for value in triple]
            annotation |= {"keypoints": flat, "num_keypoints": len(points)}
        yield annotation


def _write_list(file: IO[str], records: Iterable[Record]) -> None:
    file.write("[")
    for n, record in enumerate(records):
        file.write(", " * (n > 0) + json.dumps(record))
    file.write("]")


class Collection:
    """Takes images in any order, and keeps little of each in memory. It must be closed."""

    def __init__(self, class_names: list[str] | None, first_label: int) -> None:
        self._names = class_names or []
        self._labels = set(range(first_label, len(self._names)))
        self._spool = tempfile.SpooledTemporaryFile(_MAX_MEMORY, buffering=0)  # noqa: SIM115
        self._entries: list[tuple[tuple[int, int], int, int]] = []  # places, offsets and lengths
        self._end = 0

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        self._spool.close()

    def name_of(self, label: int) -> str:
        return self._names[label] if label < len(self._names) else str(label)

    def categories(self) -> list[Record]:
        return [{"id": label, "name": self.name_of(label)} for label in sorted(self._labels)]

    def add(self, place: tuple[int, int], image: Record, found: Mapping[str, Any]) -> None:
        """`place` numbers the file and the frame. An image with no id gets its rank for one."""
        content = json.dumps([image, list(_annotations(found))]).encode()
        self._labels.update(found["labels"].tolist())
        self._spool.seek(self._end)
        rest = memoryview(content)
        while rest:
            rest = rest[self._spool.write(rest) :]
        start, self._end = self._end, self._end + len(content)
        self._entries.append((place, start, len(content)))

    def images(self) -> Iterator[tuple[Record, list[Record]]]:
        """Each with its annotations, in the order of their places."""
        for rank, (_, start, length) in enumerate(sorted(self._entries), 1):
            self._spool.seek(start)
            image, annotations = json.loads(self._spool.read(length))
            image = {"id": rank} | image
            yield image, [{"image_id": image["id"]} | each for each in annotations]

    def _all_annotations(self) -> Iterator[Record]:
        return (each for _, annotations in self.images() for each in annotations)

    def write_data_set(self, file: IO[str], info: Record) -> None:
        file.write(f'{{"info": {json.dumps(info)}, "images": ')
        _write_list(file, (image for image, _ in self.images()))
        file.write(', "annotations": ')
        _write_list(file, ({"id": n} | each for n, each in enumerate(self._all_annotations(), 1)))
        file.write(f', "categories": {json.dumps(self.categories())}}}')

    def write_results(self, file: IO[str], category_ids: Mapping[int, int] | None) -> None:
        """`category_ids` are by label. Without them, the label is the id."""
        ids = {label: label for label in self._labels} if category_ids is None else category_ids
        _write_list(
            file,
            (
                {key: each[key] for key in _RESULT_KEYS if key in each}
                | {"category_id": ids[each["category_id"]]}
                for each in self._all_annotations()
                if each["category_id"] in ids
            ),
        )
