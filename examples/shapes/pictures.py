"""Generates pictures of discs, squares and triangles, and their annotations in COCO's format.

python examples/shapes/pictures.py data --count 100
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

CLASS_NAMES = Path(__file__).with_name("classes.txt").read_text().split()


def _outline(random: np.random.Generator, label: int, height: int, width: int) -> NDArray[Any]:
    radius = np.exp(random.uniform(np.log(7), np.log(min(height, width) / 3)))
    x, y = random.uniform(radius, width - radius), random.uniform(radius, height - radius)
    corners = {1: 40, 2: 4, 3: 3}[label]
    mask = Image.new("1", (width, height))
    ImageDraw.Draw(mask).regular_polygon((x, y, radius), corners, random.uniform(0, 360), 1)
    return np.array(mask)


def picture(
    seed: int, height: int = 128, width: int = 160
) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """An RGB uint8 picture, and its `boxes`, `labels` and `masks`."""
    random = np.random.default_rng(seed)
    ground = Image.fromarray(random.integers(0, 110, (4, 4, 3), np.uint8))
    pixels = np.array(ground.resize((width, height), Image.Resampling.BICUBIC), float)
    labels: list[int] = []
    masks: list[NDArray[Any]] = []
    for label in random.integers(1, 4, random.integers(2, 8)).tolist():
        mask = _outline(random, label, height, width)
        if not any((mask & other).any() for other in masks):
            pixels[mask] = random.permutation(
                [random.uniform(160, 255), *random.uniform(0, 255, 2)]
            )
            labels.append(label)
            masks.append(mask)
    pixels += random.normal(0, 6, pixels.shape)
    truth: dict[str, NDArray[Any]] = {
        "boxes": np.array([Image.fromarray(mask).getbbox() for mask in masks], np.float32),
        "labels": np.array(labels, np.int64),
        "masks": np.array(masks, np.uint8),
    }
    return pixels.clip(0, 255).astype(np.uint8), truth


def write_data_set(folder: Path, seeds: range) -> None:
    """As `folder`/photos and `folder`/annotations.json. The folder must be new."""
    from hotcoco import mask as run_lengths  # which drawing a picture does without

    (folder / "photos").mkdir(parents=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for seed in seeds:
        pixels, truth = picture(seed)
        height, width, _ = pixels.shape
        Image.fromarray(pixels).save(folder / "photos" / f"{seed}.png")
        images.append({"id": seed, "file_name": f"{seed}.png", "height": height, "width": width})
        for label, mask in zip(truth["labels"].tolist(), truth["masks"], strict=True):
            runs: Any = run_lengths.encode(np.asfortranarray(mask))
            annotation = {
                "id": len(annotations) + 1,
                "image_id": seed,
                "category_id": label,
                "bbox": run_lengths.toBbox(runs).tolist(),
                "segmentation": runs | {"counts": runs["counts"].decode()},
                "area": int(mask.sum()),
                "iscrowd": 0,
            }
            annotations.append(annotation)
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASS_NAMES, 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(content))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Generate annotated pictures of shapes.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first picture's seed")
    arguments = parser.parse_args()
    if (arguments.folder / "photos").exists():
        parser.error(f"{arguments.folder} has photos already")
    write_data_set(arguments.folder, range(arguments.first, arguments.first + arguments.count))
    print(f"Wrote {arguments.count} pictures and their annotations to {arguments.folder}")
