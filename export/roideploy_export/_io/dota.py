"""Rotated detections in the text format of DOTA's first task, which has a file for each class."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from roideploy_export._io.coco import Images


def _distinct_word(text: str, taken: set[str]) -> str:
    """It is fit for a file's name and for a column, and differs from those taken in any case."""
    word = plain = re.sub(r"[\s\x00-\x1f/\\]", "_", text)
    number = 1
    while word.casefold() in taken:
        number += 1
        word = f"{plain}.{number}"
    taken.add(word.casefold())
    return word


def write_task_files(folder: Path, images: Images, categories: Mapping[int, str]) -> None:
    """A line has the photo's name, the score and the corners."""
    classes, photos = set[str](), set[str]()
    files = {}
    for label, name in categories.items():
        files[label] = folder / f"Task1_{_distinct_word(name[:60], classes)}.txt"
        files[label].touch()
    for image, annotations in images:
        number = image.get("frame", image.get("page"))
        stem = Path(image["file_name"]).stem + ("" if number is None else f"_{number:06}")
        stem, lines = _distinct_word(stem, photos), defaultdict(list)
        for each in annotations:
            columns = [stem, each["score"], *each["segmentation"][0]]
            lines[each["category_id"]].append(" ".join(map(str, columns)) + "\n")
        for label, rows in lines.items():
            with files[label].open("a", encoding="utf-8", errors="surrogateescape") as text:
                text.writelines(rows)
