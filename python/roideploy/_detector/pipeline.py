"""The steps from a photo to its detections: reading, preparing, running and finishing."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from roideploy._core import dlpack, native
from roideploy._core.arrays import Array, DeviceArray
from roideploy._core.cpu import Cpu
from roideploy._core.cuda import Stream
from roideploy._detector import given_boxes, panoptic, rotated
from roideploy._detector.detections import Detections
from roideploy._detector.graph_threshold import graph_threshold
from roideploy._detector.inputs import prepare_at
from roideploy._detector.masks import Masks
from roideploy._detector.results import as_graph_has_them, in_photo, pasted
from roideploy._detector.rows import chosen_rows, download_batch, split_batch
from roideploy._detector.settings import PHOTO_INPUT, SEMANTIC, THRESHOLD_INPUT, Settings, Size
from roideploy._detector.thresholds import ScoreThreshold, Thresholds
from roideploy._detector.tiles import Tile, with_tiles
from roideploy._photos import Photo, as_pixels
from roideploy._runtime.bound import CapturedSession
from roideploy._runtime.runner import FileRunner

_MAX_BATCH = 4  # unless an engine has its own


class Tensors(NamedTuple):
    """One photo's inputs to the graph, or its rows of the outputs."""

    arrays: Mapping[str, Any]  # inputs are on the graph's device
    photo_size: Size
    boxes: Array | None = None  # that the caller has given


class Batch(NamedTuple):
    feeds: Mapping[str, Any]
    photo_sizes: Sequence[Size]
    boxes: Array | None = None  # of its one photo


def expect_count(name: str, value: Any, least: int = 1) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise ValueError(f"{name} is {value!r}, but must be a whole number from {least} up")


def _with_sizes(
    settings: Settings, runner: FileRunner, min_size: int | None, max_size: int | None
) -> Settings:
    expect_count("min_size", min_size)
    expect_count("max_size", max_size)
    if min_size is None and max_size is None:
        return settings
    sizes = int(min_size or settings.min_size), int(max_size or settings.max_size)
    changed = dataclasses.replace(settings, min_size=sizes[0], max_size=sizes[1])
    greatest, limits = changed.size_range()[1], runner.limits(settings.image_input)[2:]
    again = "export it again with --min-size and --max-size"
    if settings.scale_factor:
        cause = f"the model scales each photo by a factor: {again}"
    elif settings.resize == "none":
        cause = "the model takes each photo at its own size: resize the photos yourself"
    elif settings.fixed_size:
        cause = "the model resizes every photo to one size: export it again with --fixed-size"
    elif settings.end_to_end:
        cause = f"an end-to-end graph resizes the photo itself: {again}"
    elif min_size and min_size > changed.max_size:
        cause = f"the longer side is limited to {changed.max_size}: give a greater max_size"
    elif not all(low <= side <= high for side, (low, high) in zip(greatest, limits, strict=True)):
        cause = (
            f"they give inputs of up to {greatest[0]}×{greatest[1]}, and the model was made for "
            f"{limits[0][1]}×{limits[1][1]}: {again}"
        )
    else:
        return changed
    raise ValueError(f"min_size and max_size cannot be {sizes[0]} and {sizes[1]}, since {cause}")


def _without_masks(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values for name, values in outputs.items() if name not in ("masks", "mask_boxes")}


class Pipeline:
    """`Detector` explains the options."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        runner: FileRunner,
        *,
        threads: int | None = None,
        score_threshold: ScoreThreshold | None = None,
        masks: str | None = "auto",
        exif: str | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        tile: Tile | None = None,
        overlap: int | None = None,
    ) -> None:
        if masks not in ("auto", "dense", "rle", "none", None):
            raise ValueError(f"masks is {masks!r}, but must be 'dense', 'rle' or None")
        settings = Settings.from_metadata(runner.metadata)
        if settings is None:
            raise ValueError(f"{path} is not a detector from `roideploy export`")
        if exif is not None:
            settings = dataclasses.replace(settings, exif=exif)
        self.settings = with_tiles(_with_sizes(settings, runner, min_size, max_size), tile, overlap)
        if masks == "auto":
            masks = "rle" if self.settings.tile else "dense"
        if masks == "dense" and self.settings.tile:
            raise ValueError(
                "with tiles, no mask is as large as the photo: give masks='rle' or None"
            )
        if settings.takes_boxes and score_threshold is not None:
            raise ValueError(
                f"{path} gives a row for each given box, and so takes no score_threshold: "
                "choose among the rows with `select`"
            )
        self.runner, self.is_captured = runner, isinstance(runner.gpu, CapturedSession)
        is_single = self.is_captured or settings.takes_boxes
        self.max_batch = 1 if is_single else settings.max_batch or _MAX_BATCH
        self.cpu = Cpu(threads)
        self._stream = Stream(runner.gpu.ordinal) if runner.gpu else None
        self._place: Any = self._stream or self.cpu  # where the graph's inputs are
        self._prepares_in_place = not self._stream or bool(native.info().cuda_architectures)
        self.threads = self.cpu.threads
        self._path = os.path.abspath(path)
        self._masks = None if masks == "none" else masks
        own = None if score_threshold is None else self.file_threshold
        self._thresholds = Thresholds(score_threshold, settings, own)
        self._dtype, self._optional_feeds = runner.dtypes[settings.image_input], {}
        # An object's parts may score less than it does.
        drops_early = THRESHOLD_INPUT in runner.optional_inputs and not self.settings.tile
        if self._thresholds.lowest and drops_early:
            threshold = np.array(self._thresholds.lowest, np.float32)
            self._optional_feeds[THRESHOLD_INPUT] = self._place.put(threshold)

    @functools.cached_property
    def file_threshold(self) -> float | None:
        """An older file must be read again for it."""
        recorded = self.settings.score_threshold
        return graph_threshold(self._path) if recorded is None else recorded

    def read(self, photo: Photo) -> Array:
        return as_pixels(photo, self.settings.loading)

    def _device_frame(self, photo: Photo) -> DeviceArray | None:
        """A photo that is on the graph's device, and can stay there.

        Any other is downloaded, to be converted or checked as the host's arrays are.
        """
        stream, settings = self._stream, self.settings
        if stream is None or dlpack.cuda_ordinal(photo) != stream.ordinal:
            return None
        frame = dlpack.borrow(photo, stream)
        frame = frame[..., None] if len(frame.shape) == 2 else frame
        if frame.shape[2:] != (settings.photo_channels,) or not frame.nbytes:
            return None
        if frame.dtype.name != settings.samples or settings.samples == "float32":
            return None
        if settings.end_to_end:
            return frame if frame.is_dense and frame.dtype == self._dtype else None
        strides = frame.strides[:2] if frame.shape[2] == 3 else frame.strides
        return frame if self._prepares_in_place and min(strides) >= 0 else None

    def _put(self, on_host: Mapping[str, Array]) -> dict[str, Any]:
        return {name: self._place.put(array) for name, array in on_host.items()}

    def prepare(self, photo: Photo, boxes: Any = None) -> Tensors:
        """Reads it, unless it is pixels already. The result shares no memory with it."""
        settings, pixels = self.settings, self._device_frame(photo) or self.read(photo)
        if settings.end_to_end:
            whole = pixels if isinstance(pixels, DeviceArray) else np.asarray(pixels, self._dtype)
            feeds = {PHOTO_INPUT: self._place.copy_of(whole[None])}
        elif self._prepares_in_place:
            feeds = prepare_at(self._place, settings, [pixels], self._dtype)
        else:
            feeds = self._put(prepare_at(self.cpu, settings, [pixels], self._dtype))
        size = pixels.shape[0], pixels.shape[1]
        if boxes is None:
            return Tensors(feeds, size)
        return Tensors(feeds, size, given_boxes.checked(settings, boxes, size))

    def stack(self, photos: Sequence[Tensors]) -> Batch:
        """All must have one shape, so that no photo's results depend on the others."""
        names = photos[0].arrays
        feeds = {name: self._place.stack([p.arrays[name] for p in photos]) for name in names}
        sizes = [photo.photo_size for photo in photos]
        return Batch(feeds | self._optional_feeds, sizes, photos[0].boxes)

    def _needed(self, outputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Segments are made of masks, so a panoptic model always needs those."""
        return outputs if self._masks or self.settings.panoptic else _without_masks(outputs)

    def _run_graph(self, feeds: Mapping[str, Any]) -> list[dict[str, Array]]:
        """Each photo's outputs, on the host."""
        if self._stream is None:
            outputs = self._needed(self.runner(feeds))
            return split_batch(outputs, outputs["count"])
        assert self.runner.gpu is not None
        return download_batch(self._stream, self._needed(self.runner.gpu(feeds)))

    def _run_on_boxes(self, feeds: Mapping[str, Any], boxes: Array, size: Size) -> dict[str, Array]:
        """In as many runs as the graph needs, and in one even if there are no boxes."""
        runs, most = [], self.settings.max_given_boxes or 1
        for start in range(0, max(len(boxes), 1), most):
            on_host = given_boxes.box_feeds(self.settings, [boxes[start : start + most]], [size])
            runs += self._run_graph({**feeds, **self._put(on_host)})
        return {name: np.concatenate([each[name] for each in runs]) for name in runs[0]}

    def run(self, batch: Batch) -> list[Tensors]:
        if batch.boxes is None:
            return list(map(Tensors, self._run_graph(batch.feeds), batch.photo_sizes))
        (size,) = batch.photo_sizes
        return [Tensors(self._run_on_boxes(batch.feeds, batch.boxes, size), size, batch.boxes)]

    def admits(self, rows: Mapping[str, Array]) -> Array:
        return self._thresholds.admit(rows["scores"], rows["labels"])

    def as_detections(self, found: Mapping[str, Any], size: Size) -> Detections:
        names, offset = self.settings.class_names, self.settings.rules.keypoint_offset
        return Detections(found, size, names, self.settings.loading, offset)

    def finish(self, outputs: Tensors) -> Detections:
        settings, (arrays, size, boxes) = self.settings, outputs
        rows = {name: values for name, values in arrays.items() if name != SEMANTIC}
        if boxes is None:
            rows = in_photo(settings, chosen_rows(rows, self.admits(rows)), size, self.cpu)
        else:  # to the resized image and back, a box is rounded
            rows = in_photo(settings, rows, size, self.cpu) | {"boxes": boxes}
            if settings.is_rotated:
                rows["corners"] = rotated.corners(as_graph_has_them(settings, boxes))
        as_runs = self._masks == "rle"
        wanted = rows if self._masks else _without_masks(rows)
        found = self.as_detections(pasted(settings, wanted, size, as_runs, self.cpu), size)
        if settings.panoptic:
            masks = (
                found["masks"] if as_runs else Masks(settings, rows, size, self.cpu).run_lengths()
            )
            channels = panoptic.best_channels(settings, arrays[SEMANTIC], size)
            found.segment_map, found.segments = panoptic.merge(settings, rows, masks, channels)
        return found
