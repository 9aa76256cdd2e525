"""Runs a detector in its own framework, for `roideploy eval`."""

import contextlib
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

import roideploy
from roideploy._core.arrays import Array
from roideploy._core.cpu import Cpu
from roideploy._detector import rle, rotated
from roideploy._detector.settings import Settings
from roideploy._detector.tiles import Tile, detect_in_tiles, fits_a_tile, with_tiles
from roideploy_export._check.pairing import Detections
from roideploy_export._commands.sources import Source, only_for_detectors, source_of
from roideploy_export._data_sets.evaluation import Candidate
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.check.stages import final_rows
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import SEGMENTED
from roideploy_export._detectors.wrappers import unwrap
from roideploy_export._io.table import show_tiles
from roideploy_export._torch.borrow import borrowed
from roideploy_export._torch.request import Request


def _as_detector_gives(settings: Settings, found: Detections) -> Detections:
    result: dict[str, Any] = {name: rows for name, rows in found.items() if name != SEGMENTED}
    if "masks" in found:
        result["masks"] = [rle.from_pixels(mask) for mask in found["masks"]]
    if settings.is_rotated:
        is_in_degrees = settings.box_convention == "degrees"
        boxes = rotated.from_degrees(found["boxes"]) if is_in_degrees else found["boxes"]
        result["corners"] = rotated.corners(boxes)
    return _with_segments(result, found[SEGMENTED]) if settings.panoptic else result


def _with_segments(arrays: Detections, own: Any) -> Detections:
    found, is_void = roideploy.Detections(arrays, own.ids.shape), own.labels < 0
    ids, firsts, areas = np.unique(own.ids[~is_void], return_index=True, return_counts=True)
    labels = own.labels[~is_void][firsts]
    found.segment_map = np.where(is_void, 0, np.searchsorted(ids, own.ids) + 1)
    found.segments = [
        {"id": n, "label": int(label), "area": int(area)}
        for n, (label, area) in enumerate(zip(labels, areas, strict=True), 1)
    ]
    return found


def _unfinished(source: Adapter, description: Description, pixels: Array) -> dict[str, Array]:
    """What the graph would give for a tile, by the framework's own run."""
    stages = source.run_reference([pixels], {}).stages
    rows = final_rows(stages, 0)
    for branch in description.branches:  # which a framework may skip if it has found nothing
        batch = stages.get(branch.output, np.zeros((1, 0, 1, 1)))
        rows[branch.output] = batch[0, : len(rows["scores"])]
    return rows


@contextlib.contextmanager
def _candidate(
    name: str, source: Source, threads: int | None, tile: Tile | None, overlap: int | None
) -> Iterator[Candidate]:
    if not isinstance(source, Adapter):
        raise only_for_detectors("eval is", source.model)
    if source.request.given_boxes:
        raise ValueError("--given-boxes is for `export`: score the file that it writes")
    adapter = source

    def detect(photo: Any) -> Detections:
        if not fits_a_tile(settings, photo.shape[:2]):
            run = functools.partial(map, functools.partial(_unfinished, adapter, description))
            return detect_in_tiles(settings, photo, run, Cpu(threads), show_tiles)
        pixels = photo.window(0, 0, *photo.shape[:2]) if settings.tile else photo
        (found,) = adapter.run_reference([pixels], {}).results
        return _as_detector_gives(settings, found)

    own_threads = torch.get_num_threads()
    torch.set_num_threads(threads or own_threads)
    try:
        with borrowed(source.model):
            description = source.describe()
            settings = with_tiles(description.stored_settings(), tile, overlap)
            yield Candidate(name, settings, detect)
    finally:
        torch.set_num_threads(own_threads)


def source_candidate(
    name: str, source: Source, threads: int | None, tile: Tile | None, overlap: int | None
) -> AbstractContextManager[Candidate]:
    """It runs on CUDA where PyTorch can, as a file does."""
    source.model.to("cuda" if torch.cuda.is_available() else "cpu")
    return _candidate(name, source, threads, tile, overlap)


def module_candidate(
    model: Any,
    config: Any,
    exif: str | None,
    threads: int | None,
    tile: Tile | None,
    overlap: int | None,
) -> AbstractContextManager[Candidate]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"model is a {type(model).__name__}, but must be a path or a torch.nn.Module"
        )
    source = source_of(unwrap(model), config, Request(exif=exif))
    return _candidate(type(source.model).__name__, source, threads, tile, overlap)
