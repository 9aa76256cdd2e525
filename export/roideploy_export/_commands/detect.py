"""Runs an exported detector on photos and videos, and writes them drawn, with COCO-style JSON."""

import contextlib
import io
import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from roideploy import Detector
from roideploy._core.arrays import Array
from roideploy._photos import as_pixels
from roideploy_export._commands.detect_reports import REPORT_NAME, RESULTS_NAME, write_reports
from roideploy_export._io import files, video
from roideploy_export._io.coco import Collection
from roideploy_export._io.coco_ids import Annotations, ids_from_names
from roideploy_export._io.photo_order import by_input_shape
from roideploy_export._io.photos import find_photos, is_video

_MAX_STEM_BYTES = 230  # which leaves room for the ending in a name of 255
_MAX_JPEG_SIDE = 65_500


@dataclass
class Outcome:
    """What became of one photo or video."""

    source: Path
    picture: Path
    frames: int = 0  # that are in the report
    detections: int = 0
    drawn: int = 0
    error: Exception | None = None  # why it was not read to its end, or not drawn


def _picture_paths(sources: Sequence[Path], folder: Path, model: str) -> list[Path]:
    """One each, and never that of an input."""
    taken = {os.path.realpath(path).casefold() for path in (*sources, Path(model))}
    last_numbers: dict[str, int] = {}
    paths = []
    for source in sources:
        stem = os.fsencode(source.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
        ending = "detected.mp4" if is_video(source) else "detected.jpg"
        path = folder / f"{stem}.{ending}"
        while os.path.realpath(path).casefold() in taken:
            last_numbers[stem] = last_numbers.get(stem, 1) + 1
            path = folder / f"{stem}.{last_numbers[stem]}.{ending}"
        taken.add(os.path.realpath(path).casefold())
        paths.append(path)
    return paths


def _write_jpeg(picture: Image.Image, path: Path) -> None:
    if (side := max(picture.size)) > _MAX_JPEG_SIDE:
        picture = picture.reduce(-(-side // _MAX_JPEG_SIDE))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=92)
    files.write_file(path, content.getvalue())


class Job:
    """Checks all that it can when it is made. `sources` are then the files that it will run on."""

    def __init__(
        self,
        model: str,
        paths: Sequence[str],
        folder: Path,
        *,
        threshold: float,
        annotations: str | None,
        tf32: bool,
        threads: int | None,
    ) -> None:
        listing = find_photos(paths)
        if not listing.files:
            raise FileNotFoundError(f"there are no pictures in {', '.join(paths)}")
        self.sources, self.skipped = listing.files, listing.skipped
        self._detector = Detector(model, tf32=tf32, threads=threads, masks="rle")
        self._settings, self._folder, self._threshold = self._detector.settings, folder, threshold
        self._category_ids: dict[int, Any] | None = None
        has_video = any(map(is_video, self.sources))
        self._ids: dict[Path, Any] = (None if has_video else ids_from_names(self.sources)) or {}
        if annotations:
            self._follow(Annotations(annotations), annotations)
        for name in (REPORT_NAME, RESULTS_NAME):
            files.expect_distinct(folder / name, model, annotations, *paths)
            files.expect_writable(folder / name)
        self._pictures = _picture_paths(self.sources, folder, model)
        self._collection = Collection(self._detector.class_names, self._settings.first_label)

    def _follow(self, annotations: Annotations, name: str) -> None:
        self._ids = annotations.image_ids(self.sources)
        names, first_label = self._detector.class_names, self._settings.first_label
        self._category_ids = annotations.category_ids(names, first_label)
        self.skipped |= {
            path: f"it is not in {name}" for path in self.sources if path not in self._ids
        }
        self.sources = list(self._ids)

    def _detect(self, outcome: Outcome, place: int, pixels: Array, **facts: Any) -> Image.Image:
        """Adds one picture to the report, and draws it."""
        found = self._detector(pixels)
        if outcome.source in self._ids:
            facts["id"] = self._ids[outcome.source]
        image = {"file_name": str(outcome.source), "height": len(pixels), "width": pixels.shape[1]}
        self._collection.add((place, outcome.frames), image | facts, found)
        outcome.frames += 1
        outcome.detections += len(found["scores"])
        outcome.drawn += int((found["scores"] >= self._threshold).sum())
        return found.select(found["scores"] >= self._threshold).draw(pixels)

    def _run_photo(self, outcome: Outcome, place: int) -> None:
        pixels = as_pixels(outcome.source, self._settings.loading)
        _write_jpeg(self._detect(outcome, place, pixels), outcome.picture)

    def _run_video(
        self, outcome: Outcome, place: int, on_frame: Callable[[int, int], None]
    ) -> None:
        """Whatever stops it, the frames so far are written."""
        stop: BaseException | None = None
        frames = video.Reader(outcome.source)
        with contextlib.closing(frames), files.staged(outcome.picture) as draft:
            with contextlib.closing(video.Writer(draft, frames.rate, outcome.picture)) as drawn:
                try:
                    for n, (pixels, seconds) in enumerate(frames):
                        picture = self._detect(outcome, place, pixels, frame=n, time=seconds)
                        drawn.write(picture, seconds)
                        on_frame(n + 1, frames.count)
                except (Exception, KeyboardInterrupt) as error:
                    stop = error
            if not drawn.count:
                raise stop or ValueError(f"cannot read {outcome.source}: it has no frames")
        if stop:
            raise stop

    def _order(self) -> Sequence[int]:
        if "CUDAExecutionProvider" in self._detector.providers:
            return by_input_shape(self.sources, self._settings)
        return range(len(self.sources))

    def _write_reports(self, is_complete: bool) -> None:
        info: dict[str, Any] = {} if is_complete else {"is_complete": False}
        if self._settings.is_rotated:
            info["box_convention"] = self._detector.box_convention
        if self.skipped:
            info["skipped"] = {str(path): reason for path, reason in self.skipped.items()}
        write_reports(self._folder, self._collection, info, self._category_ids)

    def run(self, on_frame: Callable[[int, int], None]) -> Generator[Outcome, None, None]:
        """Yields after each file. However it ends, the report has all that was found until then.

        `on_frame` is told how many of a video's frames are done, and how many there are or 0.
        """
        is_complete = False
        with contextlib.closing(self._collection):
            try:
                for place in self._order():
                    outcome = Outcome(self.sources[place], self._pictures[place])
                    try:
                        if is_video(outcome.source):
                            self._run_video(outcome, place, on_frame)
                        else:
                            self._run_photo(outcome, place)
                    except Exception as error:
                        outcome.error = error
                    yield outcome
                is_complete = True
            finally:
                if self._collection:
                    self._write_reports(is_complete)
            if not self._collection:
                raise ValueError("no picture could be read, so nothing was written")
