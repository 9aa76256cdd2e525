"""Runs an exported detector on photos, videos and streams, and writes what it finds as it goes."""

import contextlib
import secrets
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from roideploy import Detections, Detector
from roideploy._core.extras import require
from roideploy._detector.settings import Settings
from roideploy._detector.tiles import Progress, fits_a_tile
from roideploy._photos import open_pages
from roideploy._photos.large import LargePhoto, open_large_pages
from roideploy._runtime.session import CUDA
from roideploy_export._commands.detect_drawings import PREVIEW_SIDE, Names, write_jpeg
from roideploy_export._commands.detect_geojson import Ground, write_geojson
from roideploy_export._commands.detect_ids import Ids
from roideploy_export._commands.detect_reports import (
    PANOPTIC_NAME,
    REPORT_NAME,
    RESULTS_NAME,
    Segments,
    write_reports,
)
from roideploy_export._data_sets.classes import coco_ids, model_names
from roideploy_export._data_sets.data_set import Record
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.formats.coco_reports import SEGMENTS
from roideploy_export._data_sets.formats.journal import Journal
from roideploy_export._data_sets.formats.panoptic import write_segments
from roideploy_export._data_sets.given_boxes import AnnotatedBoxes
from roideploy_export._data_sets.photos import identify_photos, ids_from_names
from roideploy_export._io import files, video
from roideploy_export._io.addresses import is_address, without_secrets
from roideploy_export._io.photo_order import by_input_shape
from roideploy_export._io.photos import find_photos, is_live, is_video

_READ_AHEAD = 7  # frames of a video's file: a batch is read while another is in the network
_MAX_SHRINKING = 8


@dataclass
class Input:
    """One photo, video or stream, and what became of it."""

    place: int
    source: Path | str  # a string is an address, which may hold a password
    name: str
    drawing: Path
    images: int = 0  # that are in the report
    detections: int = 0
    drawn: int = 0
    is_done: bool = False
    gaps: list[str] = field(default_factory=list)  # why it was not run whole
    errors: set[str] = field(default_factory=set)  # those, and why it was not drawn


class Listener(Protocol):
    @property
    def frame(self) -> Progress: ...
    @property
    def tile(self) -> Progress: ...
    def failed(self, given: Input, error: Exception) -> None: ...
    def finished(self, given: Input) -> None: ...


class _Image(NamedTuple):
    pixels: Any  # an array, or for tiles a `LargePhoto`
    facts: Record  # for the report
    duration: float = 0


def _expect_boxes_if_taken(model: str, settings: Settings, boxes: str | None) -> None:
    if boxes and not settings.takes_boxes:
        raise ValueError(f"{model} finds its own boxes: for --boxes, export it with --given-boxes")
    if settings.takes_boxes and not boxes:
        raise ValueError(
            f"{model} has no proposal network: give it annotations of boxes with --boxes"
        )


class Job:
    """Checks all that it can when it is made. With no `threshold`, nothing is drawn."""

    def __init__(
        self,
        model: str,
        paths: Sequence[str],
        folder: Path,
        listener: Listener,
        *,
        threshold: float | None,
        annotations: str | None,
        class_names: Sequence[str] | None,
        shared_classes: bool,
        boxes: str | None = None,
        angles: str | None = None,
        geojson: bool = False,
        **options: Any,
    ) -> None:
        listing = find_photos(path for path in paths if not is_address(path))
        sources: list[Path | str] = [*listing.files, *filter(is_address, paths)]
        if not sources:
            raise FileNotFoundError(f"there are no pictures in {', '.join(paths)}")
        if is_address(model) or (annotations and any(map(is_address, paths))):
            raise ValueError("an address can neither be the model nor go with --annotations")
        if (boxes or geojson) and any(map(is_video, sources)):
            option = "--boxes" if boxes else "--geojson"
            raise ValueError(f"{option} is for photos, and not for videos")
        if geojson:
            require("rasterio")
        self._detector = Detector(model, masks="rle", progress=listener.tile, **options)
        self._geojson, self._open = geojson, contextlib.ExitStack()
        self._listener, self._threshold, self._annotations = listener, threshold, annotations
        self.skipped, self.unsearched = listing.skipped, listing.unsearched
        settings, read = self._detector.settings, [Path(model), *listing.files]
        self._truth, self._category_ids = None, coco_ids(settings)
        ids = {} if any(map(is_video, sources)) else ids_from_names(listing.files) or {}
        if annotations:
            self._truth = Ids(
                annotations, paths, listing.files, model, settings, class_names, shared_classes
            )
            self._detector.class_names = list(model_names(settings, class_names, model)) or None
            ids, self._category_ids = self._truth.of_photos, self._truth.of_labels
            self.skipped |= {
                p: f"it is not in {annotations}" for p in listing.files if p not in ids
            }
            sources, read = list(ids), read + self._truth.files
        self._boxes = None
        _expect_boxes_if_taken(model, settings, boxes)
        if boxes:
            data = self._open.enter_context(contextlib.closing(read_data_set(boxes)))
            keys = identify_photos(data, paths, list(map(Path, sources)))
            self._boxes, read = AnnotatedBoxes(data, keys, settings, angles), read + data.files
            self.skipped |= {Path(p): f"it is not in {boxes}" for p in sources if p not in keys}
            sources, ids = list(keys), {photo: ids[photo] for photo in keys if photo in ids}
        # With a data set's ids for the photos, labels from 0 would be scored as other classes.
        self.has_results = bool(self._category_ids or settings.first_label or not ids)
        self.is_panoptic = settings.panoptic is not None
        for name in (REPORT_NAME, RESULTS_NAME, *([PANOPTIC_NAME] if self.is_panoptic else [])):
            files.expect_distinct(folder / name, *read)
            files.expect_writable(folder / name)
        self._names = Names(folder, [model, *listing.files])
        self._png_drafts = folder / f"panoptic.{secrets.token_hex(4)}.partial"
        self._png_names = Names(self._png_drafts, ())
        self.inputs = [self._input(place, source) for place, source in enumerate(sources)]
        self._journal = Journal(folder, dict(enumerate(ids.values())))
        self._open.callback(self._journal.close)
        self.set_aside: Path | None = None  # the folder to which earlier reports went

    def _input(self, place: int, source: Path | str) -> Input:
        if isinstance(source, str):  # the number tells apart the cameras of one host
            name, stem = f"{without_secrets(source)} (input {place + 1})", "stream"
        else:
            name, stem = str(source), source.stem
        ending = "detected.mp4" if is_video(source) else "detected.jpg"
        return Input(place, source, name, self._names.take(stem, ending))

    def _fail(self, given: Input, error: Exception, is_gap: bool = True) -> None:
        """Each cause is told once, though it may come with every frame."""
        if (cause := str(error) or type(error).__name__) not in given.errors:
            given.errors.add(cause)
            if is_gap:
                given.gaps.append(cause)
            self._listener.failed(given, error)

    @contextlib.contextmanager
    def _going_on(self, given: Input, is_gap: bool = True) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except Exception as error:
            self._fail(given, error, is_gap)

    def _pages(self, given: Input) -> Iterator[_Image]:
        settings = self._detector.settings
        opened = open_large_pages if settings.tile else open_pages
        with opened(given.source, settings.loading) as (count, pages):
            for n, pixels in enumerate(pages):
                yield _Image(pixels, {"page": n} if count > 1 else {})

    def _frames(self, given: Input) -> Iterator[_Image]:
        loading = self._detector.settings.loading
        is_grey = loading.channels == 1 and loading.loader != "raw"
        if loading.samples != "uint8" or not (loading.channels == 3 or is_grey):
            raise ValueError(
                f"cannot run {given.name}: a video gives 8-bit colours, and the model takes raw "
                f"{loading.samples} samples [H,W,{loading.channels}]. Give its frames as TIFF files"
            )
        frames = video.Reader(given.source, given.name, lambda error: self._fail(given, error))
        for n, frame in enumerate(frames):
            yield _Image(frame.pixels, {"frame": n, "time": frame.seconds}, frame.duration)
            self._listener.frame(n + 1, frames.count)

    def _detected(self, given: Input) -> Iterator[tuple[_Image, Detections | Exception]]:
        waiting: deque[_Image] = deque()
        one_picture = self._annotations or (self._boxes and self._boxes.name)

        def pixels() -> Iterator[Any]:
            images = self._frames(given) if is_video(given.source) else self._pages(given)
            for n, image in enumerate(images):
                if n and one_picture:
                    option = "--annotations" if self._annotations else "--boxes"
                    raise ValueError(
                        f"only the first picture of {given.name} is run, since {one_picture} "
                        f"has one id for it. Leave out {option} to run them all"
                    )
                if not n:
                    self._warn_of_shrinking(given, image.pixels.shape[:2])
                waiting.append(image)
                yield image.pixels

        if self._boxes:
            for photo in pixels():
                boxes = self._boxes(Path(given.source), photo.shape[:2])
                yield waiting.popleft(), self._detector(photo, boxes)
            return
        ahead = _READ_AHEAD if is_video(given.source) and not is_live(given.source) else 0
        for found in self._detector.stream(pixels(), read_ahead=ahead, return_exceptions=True):
            yield waiting.popleft(), found

    def _warn_of_shrinking(self, given: Input, size: Sequence[int]) -> None:
        settings = self._detector.settings
        height, width = size
        if settings.tile and not fits_a_tile(settings, (height, width)):
            height, width = settings.tile
        resized = settings.resized(height, width)
        if (factor := max(height / resized[0], width / resized[1])) > _MAX_SHRINKING:
            side = min(settings.fixed_size or (settings.min_size, settings.max_size))
            advice = "" if settings.takes_boxes else f". To keep their size, give --tile {side:.0f}"
            warnings.warn(
                f"{given.name} is shrunk {factor:.1f} times for the model, "
                f"so small objects vanish{advice}",
                stacklevel=1,
            )

    def _record(self, given: Input, image: _Image, found: Detections) -> None:
        height, width = found.photo_size
        if self._truth:
            self._truth.expect_fit(Path(given.source), found)
        facts = {"file_name": given.name, "height": height, "width": width} | image.facts
        if self.is_panoptic:
            png = self._png_names.take(given.drawing.name.rsplit(".", 2)[0], "detected.png")
            facts[SEGMENTS] = write_segments(found, png, self._segment_ids)
        self._journal.add(given.place, facts, found.to_coco())
        given.images += 1
        given.detections += len(found["scores"])

    @property
    def _segment_ids(self) -> dict[int, Any] | None:
        """A panoptic data set's, by label. With any other, the labels are the ids."""
        return self._truth.of_labels if self._truth and self._truth.is_panoptic else None

    def _segments(self) -> Segments | None:
        if (rules := self._detector.settings.panoptic) is None:
            return None
        names = dict(enumerate(self._detector.class_names or ()))
        ids = self._segment_ids or {label: label for label in range(rules.things + rules.stuff)}
        categories = [
            {"id": key, "name": names.get(label, str(label)), "isthing": int(label < rules.things)}
            for label, key in ids.items()
        ]
        return Segments(categories, self._png_drafts)

    def _path_for(self, given: Input, image: _Image, ending: str) -> Path:
        """Beside the drawing, and of the same name."""
        if page := image.facts.get("page"):
            return self._names.take(Path(given.source).stem, f"page{page}.detected.{ending}")
        return given.drawing.with_suffix(f".{ending}")

    def _write_geojson(self, given: Input, image: _Image, found: Detections) -> None:
        ground = Ground(Path(given.source), image.facts.get("page", 0))
        write_geojson(found, ground, self._path_for(given, image, "geojson"))

    def _draw(self, given: Input, image: _Image, found: Detections, film: video.Writer) -> None:
        shown = found if self.is_panoptic else found.select(found["scores"] >= self._threshold)
        is_large = isinstance(image.pixels, LargePhoto)
        picture = shown.draw(image.pixels, PREVIEW_SIDE if is_large else None)
        if "frame" in image.facts:
            film.write(picture, image.facts["time"], image.duration)
        else:
            write_jpeg(picture, self._path_for(given, image, "jpg"))
        given.drawn += len(shown["scores"] if shown.segments is None else shown.segments)

    def _write(self, given: Input, image: _Image, found: Detections, film: video.Writer) -> None:
        """An outline or a drawing that fails leaves no gap in the report."""
        self._record(given, image, found)
        if self._geojson:
            with self._going_on(given, is_gap=False):
                self._write_geojson(given, image, found)
        if self._threshold is not None:
            with self._going_on(given, is_gap=False):
                self._draw(given, image, found, film)

    def _run(self, given: Input) -> None:
        film = video.Writer(given.drawing)
        try:
            with self._going_on(given):
                for image, found in self._detected(given):
                    with self._going_on(given):
                        if isinstance(found, Exception):
                            raise found
                        self._write(given, image, found, film)
                if not (given.images or given.gaps):
                    raise ValueError(f"cannot read {given.name}: it has no frames")
            given.is_done = True
        finally:
            with self._going_on(given, is_gap=False):
                film.close()

    def _in_order(self) -> list[Input]:
        """The CUDA provider plans each convolution again at each change of shape."""
        if CUDA not in self._detector.providers or any(is_live(g.source) for g in self.inputs):
            return self.inputs
        paths = [Path(given.source) for given in self.inputs]
        return [self.inputs[n] for n in by_input_shape(paths, self._detector.settings)]

    def _info(self) -> Record:
        incomplete = {str(path): self.skipped[path] for path in self.unsearched}
        for given in self.inputs:
            causes = given.gaps if given.is_done else [*given.gaps, "the run was stopped"]
            if causes:
                incomplete[given.name] = "; ".join(causes)
        # The short keys come first, where `opens_with_key` looks for them.
        info: Record = {"is_complete": not incomplete}
        if self._detector.settings.is_rotated:
            info["box_convention"] = self._detector.box_convention
        if incomplete:
            info["incomplete"] = incomplete
        if self.skipped:
            info["skipped"] = {str(path): reason for path, reason in self.skipped.items()}
        return info

    def _report(self) -> None:
        if not self._annotations and any(given.images > 1 for given in self.inputs):
            self._journal.ids = {}  # a file's number cannot be the id of several pages
        names = dict(enumerate(self._detector.class_names or ()))
        settings = self._detector.settings
        count = min(len(names), settings.panoptic.things) if settings.panoptic else len(names)
        labels = self._journal.labels.union(range(settings.first_label, count))
        categories = {label: names.get(label, str(label)) for label in sorted(labels)}
        ids = {n: n for n in labels} if self._category_ids is None else self._category_ids
        self.set_aside = write_reports(
            self._journal,
            categories,
            ids if self.has_results else None,
            self._info(),
            self._segments(),
        )

    def run(self) -> None:
        """However it ends, the report has all that was found until then."""
        try:
            for given in self._in_order():
                self._run(given)
                self._listener.finished(given)
        finally:
            self._open.close()
            if self._journal.spans:
                self._report()
            else:
                self._journal.remove()
        if not self._journal.spans:
            raise ValueError("no picture could be read, so nothing was written")
