"""Finds photos, and makes one up where there is none."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from roideploy._core.arrays import Array
from roideploy._core.platform import matching_paths
from roideploy._detector.resize import resize_image
from roideploy._detector.settings import Settings
from roideploy._photos.pillow import FORMATS
from roideploy_export._io.addresses import is_address
from roideploy_export._io.files import StrPath

Item = TypeVar("Item")

_VIDEO_ENDING = re.compile(
    r"\.(mp4|m4v|mov|3gp|mkv|webm|avi|mpe?g|vob|m?ts|m2ts|flv|wmv|asf|mxf|ogv|nut|dv"
    r"|h?26[45]|hevc|mjpeg|y4m)"
)
# What `roideploy detect` writes.
_OWN_FILES = re.compile(
    r".*\.detected\.(jpg|png|mp4|geojson)|"
    r"panoptic\.json|detections(\.\d+)?\.jsonl?|coco_results\.json"
)


def opens_with_key(report: Path, key: str) -> bool:
    """Whether `detect` wrote that key of `info`, with which its reports begin."""
    if not report.is_file():
        return False
    with report.open("rb") as file:
        return f'"{key}"'.encode() in file.read(100)


def is_task_file(file: Path) -> bool:
    """Of `detect`'s results for DOTA. A user's labels may have such a name too."""
    report = file.with_name("detections.json")
    return file.match("Task1_*.txt") and opens_with_key(report, "box_convention")


@dataclass
class Listing:
    files: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # with the reason for each
    unsearched: list[Path] = field(default_factory=list)  # folders, which are among the skipped

    def search(self, folder: Path, endings: set[str], visited: set[str]) -> None:
        if (real := os.path.realpath(folder)) in visited:
            self.skipped[folder] = "it leads to a folder that was searched already"
            return
        visited.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            self.skipped[folder] = str(error.strerror)
            self.unsearched.append(folder)
            return
        for entry in entries:
            if entry.name.startswith("."):
                self.skipped[entry] = "it is hidden"
            elif os.path.isdir(entry):
                self.search(entry, endings, visited)
            elif _OWN_FILES.fullmatch(entry.name) or is_task_file(entry):
                continue
            elif is_video(entry):
                self.skipped[entry] = "a video is run only if you name it"
            elif entry.suffix.lower() in endings:
                self.files.append(entry)
            else:
                self.skipped[entry] = "its name is not a picture's"


def is_live(source: Path | str) -> bool:
    """An address, a camera's device or a pipe."""
    with contextlib.suppress(OSError):
        return is_address(source) or Path(source).is_char_device() or Path(source).is_fifo()
    return False


def is_video(source: Path | str) -> bool:
    return bool(_VIDEO_ENDING.fullmatch(Path(source).suffix.lower())) or is_live(source)


def expanded(paths: Iterable[StrPath]) -> list[str]:
    return [match for path in paths for match in matching_paths(os.fspath(path))]


def find_photos(paths: Iterable[StrPath]) -> Listing:
    """Files as they are, and the pictures in and below folders. It follows links."""
    endings = {ending for ending, name in Image.registered_extensions().items() if name in FORMATS}
    endings |= {".heic", ".heif"}  # to be named as unreadable
    listing, visited = Listing(), set[str]()
    for path in map(Path, expanded(paths)):
        if os.path.isdir(path):
            listing.search(path, endings, visited)
        else:
            listing.files.append(path)
    files = dict.fromkeys(listing.files)
    skipped = {path: reason for path, reason in listing.skipped.items() if path not in files}
    return Listing(list(files), skipped, listing.unsearched)


def find_files(folder: Path, ending: str) -> list[Path]:
    """In and below a folder, all of which must be readable."""
    listing = Listing()
    listing.search(folder, {ending}, set())
    if listing.unsearched:
        first = listing.unsearched[0]
        raise OSError(f"cannot search {first}: {listing.skipped[first]}")
    return listing.files


def photos_at(path: StrPath) -> list[Path]:
    """That file, or the pictures in that folder."""
    if files := find_photos([path]).files:
        return files
    raise FileNotFoundError(f"there are no pictures in {path}")


def as_paths(given: StrPath | Iterable[StrPath]) -> list[str]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(path) for path in paths]


def examples_at(paths: Sequence[str]) -> list[Path]:
    """Files as they are, and the pictures and .npz files in and below folders."""
    for path in expanded(paths):
        if not os.path.exists(path):
            raise FileNotFoundError(f"there is no file or folder {path}")
    listing = find_photos(paths)
    archives = [p for p in listing.skipped if p.suffix.lower() == ".npz" and p.name[0] != "."]
    if paths and not (listing.files or archives):
        raise FileNotFoundError(f"there are no pictures or .npz files in {', '.join(paths)}")
    return listing.files + archives


def spread(items: Sequence[Item], limit: int | None) -> list[Item]:
    """At most `limit`, at even steps, since neighbours in a folder are often alike."""
    count = min(limit or len(items), len(items))
    return [items[n * len(items) // count] for n in range(count)]


def synthetic_photo(height: int, width: int, channels: int = 3) -> Array:
    """Seeded blobs of many sizes, for when there is no photo."""
    random = np.random.default_rng(0)
    layers = [
        resize_image(random.normal(size=(n, n, channels)), height, width) for n in (4, 11, 37, 150)
    ]
    pixels: Array = (128 + 40 * np.sum(layers, 0)).clip(0, 255).astype(np.uint8)
    return pixels.transpose(1, 2, 0)


def synthetic_photo_for(settings: Settings, height: int, width: int) -> Array:
    """In the model's own type. Deeper samples lie about its mean."""
    pixels = synthetic_photo(height, width, settings.photo_channels)
    if settings.samples == "uint8":
        return pixels
    mean, std = np.mean(settings.mean), np.mean(settings.std)
    samples = (mean + (pixels / 64 - 2) * max(std, abs(mean) / 3)) * settings.white
    if settings.samples == "uint16":
        samples = samples.clip(0, settings.white).round()
    return np.asarray(samples, settings.samples)
