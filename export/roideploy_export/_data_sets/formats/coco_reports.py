"""Writes detections in COCO's two JSON formats: a data set, and a list of results."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from roideploy_export._data_sets.data_set import Record

Images = Iterable[tuple[Record, list[Record]]]  # each with its annotations, and read more than once

_RESULT_KEYS = ("image_id", "category_id", "score", "bbox", "segmentation", "keypoints")


def _write_list(items: Iterable[Record], file: IO[str]) -> None:
    """As `json.dump`, but it is never whole in memory."""
    file.write("[")
    file.writelines((", " if n else "") + json.dumps(item) for n, item in enumerate(items))
    file.write("]")


def write_with_lists(start: Record, lists: Mapping[str, Iterable[Record]], file: IO[str]) -> None:
    """An object of the members of `start`, which has some, and then those lists."""
    file.write(json.dumps(start).removesuffix("}"))
    for key, items in lists.items():
        file.write(f', "{key}": ')
        _write_list(items, file)
    file.write("}")


def _annotations(images: Images) -> Iterator[Record]:
    return ({"image_id": image["id"]} | each for image, found in images for each in found)


def write_data_set(path: Path, images: Images, categories: Mapping[int, str], info: Record) -> None:
    lists: dict[str, Iterable[Record]] = {
        "images": (image for image, _ in images),
        "annotations": ({"id": n} | each for n, each in enumerate(_annotations(images), 1)),
        "categories": [{"id": label, "name": name} for label, name in categories.items()],
    }
    with path.open("w") as file:
        write_with_lists({"info": info}, lists, file)


def write_results(path: Path, images: Images, category_ids: Mapping[int, Any]) -> None:
    """`category_ids` are by label."""
    results = (
        {key: each[key] for key in _RESULT_KEYS if key in each}
        | {"category_id": category_ids[each["category_id"]]}
        for each in _annotations(images)
        if each["category_id"] in category_ids
    )
    with path.open("w") as file:
        _write_list(results, file)
