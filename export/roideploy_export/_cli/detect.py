"""Run an exported detector on photos, and write pictures and COCO-style JSON."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from roideploy_export._cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX file or an engine")
    add("images", nargs="+", metavar="IMAGE", help="photos, or folders of them")
    add("-o", "--output", required=True, type=Path, metavar="DIR")
    add(
        "--threshold",
        type=options.amount,
        default=0.5,
        help="the least score that is drawn (default: 0.5); the JSON has every detection",
    )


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


def run(arguments: argparse.Namespace) -> int:
    from roideploy import Detector
    from roideploy_export import _coco, _draw, _files, _photos, _table

    photos = _photos.find_photos(arguments.images, "*.detected.jpg")
    if not photos:
        raise FileNotFoundError(f"there are no pictures in {', '.join(arguments.images)}")
    detector, done = Detector(arguments.model), 0
    collection, report = (
        _coco.Collection(detector.class_names),
        arguments.output / "detections.json",
    )
    pairs = list(zip(photos, _picture_paths(photos, arguments.output), strict=True))
    with _files.staged(report) as draft, _table.progress_bars() as bars:
        for photo, picture in bars.track(pairs, description="Detecting"):
            try:
                image = _photos.read_photo(photo)
            except (OSError, ValueError) as error:
                print(f"roideploy: error: {error}", file=sys.stderr)
                continue
            found = detector(image)
            collection.add(str(photo), image, found)
            with _files.staged(picture) as file:
                _draw.draw(image, found, arguments.threshold, collection.name_of).save(
                    file, "JPEG", quality=92
                )
            drawn = int((found["scores"] >= arguments.threshold).sum())
            print(f"{photo}: {len(found['scores'])} detections, {drawn} drawn in {picture}")
            done += 1
        if not done:
            raise ValueError("no picture could be read, so nothing was written")
        draft.write_text(json.dumps(collection.to_json()))
    print(f"Wrote {report}, for {done} of {len(photos)} pictures")
    return int(done < len(photos))
