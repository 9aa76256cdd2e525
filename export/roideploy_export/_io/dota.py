"""Rotated detections in the text format of DOTA's first task, which has a file for each class."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def _distinct_words(texts: Sequence[str]) -> list[str]:
    """Each is fit for a file's name and for a column, and differs from the others in any case."""
    words, taken = [], set()
    for text in texts:
        word = plain = re.sub(r"[\s\x00-\x1f/\\]", "_", text)
        number = 1
        while word.casefold() in taken:
            number += 1
            word = f"{plain}.{number}"
        taken.add(word.casefold())
        words.append(word)
    return words


def task_files(report: Mapping[str, Any]) -> dict[str, str]:
    """The text of each file by its name, from a COCO report whose segmentations are corners."""
    images, categories = report["images"], report["categories"]
    stems = _distinct_words([Path(image["file_name"]).stem for image in images])
    stem_of = {image["id"]: stem for image, stem in zip(images, stems, strict=True)}
    lines: dict[int, list[str]] = {category["id"]: [] for category in categories}
    for found in report["annotations"]:
        columns = [stem_of[found["image_id"]], found["score"], *found["segmentation"][0]]
        lines[found["category_id"]].append(" ".join(map(str, columns)) + "\n")
    names = _distinct_words([category["name"][:60] for category in categories])
    return {
        f"Task1_{name}.txt": "".join(rows) for name, rows in zip(names, lines.values(), strict=True)
    }
