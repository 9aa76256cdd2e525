"""DOTA's text files: annotations, a file for each photo, and results, one for each class."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from roideploy._core.platform import FORBIDDEN_LETTERS
from roideploy_export._data_sets.data_set import DataSet
from roideploy_export._data_sets.formats import folders
from roideploy_export._data_sets.formats.coco_reports import Images

_HEADING = re.compile(r"(imagesource|gsd|acquisition dates?) ?:", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


def is_its_format(files: list[Path]) -> bool:
    """By the first line. YOLO's has only numbers, which are shares after the first."""
    words = next((words for file in files for _, words in folders.rows(file)), [""])
    if len(words) < 9 or not all(map(_NUMBER.fullmatch, words[:8])):
        return bool(_HEADING.match(" ".join(words)))
    return not _NUMBER.fullmatch(words[8]) or (len(words) == 10 and max(map(float, words[1:5])) > 2)


def read_folder(data: DataSet, folder: Path, files: list[Path]) -> None:
    """Difficult objects count like the others, as they do in mmrotate."""
    data.format = "DOTA"
    for file, key in folders.add_images(data, folder, files):
        for place, words in folders.rows(file):
            if _HEADING.match(" ".join(words)):
                continue
            with folders.reading(data, place):
                if len(words) < 9:
                    raise ValueError("it lacks the x and y of four corners, and then a class")
                corners, name = list(map(float, words[:8])), words[8:]
            if len(name) > 1 and name[-1].isdecimal():
                name.pop()  # the difficulty
            data.add_object(key, {"category_id": " ".join(name), "segmentation": [corners]})
    folders.name_categories(data)


def _distinct_word(text: str, taken: set[str]) -> str:
    """It is fit for a file's name and for a column, and differs from those taken in any case."""
    word = plain = re.sub(rf"[\s{FORBIDDEN_LETTERS}]", "_", text)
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
