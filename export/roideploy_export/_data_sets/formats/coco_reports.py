"""Writes detections in COCO's JSON formats: a data set, a list of results, and panoptic."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from roideploy_export._data_sets.data_set import Record

Images = Iterable[tuple[Record, list[Record]]]  # each with its annotations, and read more than once

SEGMENTS = "segments"  # in an image from a panoptic model, its annotation of those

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


def _without_segments(entry: tuple[Record, list[Record]]) -> Record:
    return {key: value for key, value in entry[0].items() if key != SEGMENTS}


def write_panoptic(path: Path, images: Images, categories: list[Record], info: Record) -> None:
    lists: dict[str, Iterable[Record]] = {
        "images": map(_without_segments, images),
        "annotations": ({"image_id": image["id"]} | image[SEGMENTS] for image, _ in images),
        "categories": categories,
    }
    with path.open("w") as file:
        write_with_lists({"info": info}, lists, file)


def write_data_set(path: Path, images: Images, categories: Mapping[int, str], info: Record) -> None:
    lists: dict[str, Iterable[Record]] = {
        "images": map(_without_segments, images),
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
