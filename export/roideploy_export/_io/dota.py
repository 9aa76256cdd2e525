"""Rotated detections in the text format of DOTA's first task, which has a file for each class."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from roideploy_export._io.coco import Collection, Record


def _distinct_words(texts: Iterable[str]) -> list[str]:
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


def _stem(image: Record) -> str:
    return Path(image["file_name"]).stem + (f"_{image['frame']:06}" if "frame" in image else "")


def write_task_files(collection: Collection, folder: Path) -> None:
    """A line has the photo's name, the score and the corners."""
    categories = collection.categories()
    names = _distinct_words(category["name"][:60] for category in categories)
    files = {
        c["id"]: folder / f"Task1_{name}.txt" for c, name in zip(categories, names, strict=True)
    }
    for file in files.values():
        file.touch()
    stems = _distinct_words(_stem(image) for image, _ in collection.images())
    for stem, (_, annotations) in zip(stems, collection.images(), strict=True):
        lines = defaultdict(list)
        for each in annotations:
            columns = [stem, each["score"], *each["segmentation"][0]]
            lines[each["category_id"]].append(" ".join(map(str, columns)) + "\n")
        for label, rows in lines.items():
            with files[label].open("a", encoding="utf-8", errors="surrogateescape") as text:
                text.writelines(rows)
