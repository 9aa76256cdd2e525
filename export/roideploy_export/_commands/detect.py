"""Runs an exported detector on photos, and writes pictures and COCO-style JSON."""

import json
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roideploy import Detector
from roideploy_export._io.coco import Collection
from roideploy_export._io.dota import task_files
from roideploy_export._io.draw import draw
from roideploy_export._io.files import staged
from roideploy_export._io.photo_order import by_input_shape
from roideploy_export._io.photos import DRAWN_PATTERN, find_photos, read_photo

REPORT_NAME = "detections.json"


@dataclass(frozen=True)
class Outcome:
    """What became of one photo."""

    photo: Path
    picture: Path
    detections: int = 0
    drawn: int = 0
    error: Exception | None = None  # why it could not be read


def list_photos(paths: Sequence[str]) -> list[Path]:
    photos = find_photos(paths, DRAWN_PATTERN)
    if not photos:
        raise FileNotFoundError(f"there are no pictures in {', '.join(paths)}")
    return photos


def _picture_paths(photos: Sequence[Path], folder: Path) -> list[Path]:
    """One each, and never that of a photo."""
    taken = {str(photo.resolve()).casefold() for photo in photos}
    paths = []
    for photo in photos:
        path, number = folder / f"{photo.stem}.detected.jpg", 1
        while str(path.resolve()).casefold() in taken:
            number += 1
            path = folder / f"{photo.stem}.{number}.detected.jpg"
        taken.add(str(path.resolve()).casefold())
        paths.append(path)
    return paths


def _in_given_order(report: dict[str, Any], places: Sequence[int]) -> dict[str, Any]:
    """Numbers the images, which were added from those places, as if they had come in order."""
    ids = {place: number for number, place in enumerate(sorted(places), 1)}
    images = [
        image | {"id": ids[place]} for image, place in zip(report["images"], places, strict=True)
    ]
    found = [a | {"image_id": ids[places[a["image_id"] - 1]]} for a in report["annotations"]]
    found.sort(key=lambda annotation: annotation["image_id"])
    return report | {
        "images": sorted(images, key=lambda image: image["id"]),
        "annotations": [a | {"id": number} for number, a in enumerate(found, 1)],
    }


def detect(
    model: str, photos: Sequence[Path], folder: Path, threshold: float, tf32: bool = True
) -> Generator[Outcome, None, None]:
    """Yields after each photo, and writes the report after the last."""
    detector = Detector(model, tf32=tf32)
    collection = Collection(detector.class_names, detector._settings.first_label)
    pictures = _picture_paths(photos, folder)
    order: Sequence[int] = range(len(photos))
    if detector._plans_each_shape:
        order = by_input_shape(photos, detector._settings)
    read = []
    with staged(folder / REPORT_NAME) as draft:
        for place in order:
            photo, picture = photos[place], pictures[place]
            try:
                image = read_photo(photo)
            except (OSError, ValueError) as error:
                yield Outcome(photo, picture, error=error)
                continue
            found = detector(image)
            read.append(place)
            collection.add(str(photo), image, found)
            with staged(picture) as file:
                draw(image, found, threshold, collection.name_of).save(file, "JPEG", quality=92)
            drawn = int((found["scores"] >= threshold).sum())
            yield Outcome(photo, picture, len(found["scores"]), drawn)
        if not read:
            raise ValueError("no picture could be read, so nothing was written")
        report = _in_given_order(collection.to_json(), read)
        if detector._settings.is_rotated:
            report["info"] = {"box_convention": detector.box_convention}
            for name, text in task_files(report).items():
                draft.with_name(name).write_text(text, "utf-8", "surrogateescape")
        draft.write_text(json.dumps(report))
