"""Divides the examples of `quantize` between its calibration and its check, and reads them."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings, Size
from roideploy._photos import as_pixels
from roideploy_export._check.examples import read_examples
from roideploy_export._check.tensors import Arrays
from roideploy_export._io.arrays import is_archive
from roideploy_export._io.photos import examples_at
from roideploy_export._io.table import tracked


def find_examples(paths: Sequence[str], model: str, is_detector: bool) -> list[Path]:
    """A detector of ours takes photos, and any other model .npz files. Each comes once."""
    found = examples_at(paths)
    found = [file for file in found if file.exists()]  # a link may lead nowhere
    files = {os.path.realpath(file): file for file in found if is_archive(file) != is_detector}
    if found and not files:
        raise ValueError(
            f"{model} is a detector, which is calibrated on photos and not on .npz files"
            if is_detector
            else f"{model} does not say how its photos are prepared, so give .npz files of the "
            "inputs that it gets in use, resized and normalised"
        )
    return list(files.values())


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def without(files: Iterable[Path], others: Sequence[Path]) -> list[Path]:
    """Nor their copies."""
    sizes, barred = {file.stat().st_size for file in others}, set(map(_digest, others))
    return [f for f in files if f.stat().st_size not in sizes or _digest(f) not in barred]


def without_copies(files: Iterable[Path]) -> list[Path]:
    return list({_digest(file): file for file in files}.values())


def held_out(files: Sequence[Path], candidates: Sequence[Path]) -> Sequence[Path]:
    """Every second candidate, or all of them if that leaves the calibration as many files."""
    return candidates if len(files) >= 2 * len(candidates) else candidates[1::2]


class Photos:
    """One that cannot be read is left out, unless all are. A `mirrored` one is another photo."""

    def __init__(
        self,
        files: Sequence[Path],
        settings: Settings,
        mirrored: bool = False,
        boxes: Callable[[Path, Size], Array] | None = None,
    ) -> None:
        self._boxes = boxes
        self.files, self._settings, self._step = list(files), settings, -1 if mirrored else 1

    def _named(self, task: str) -> Iterator[tuple[Path, Array]]:
        errors = {}
        for file in tracked(self.files, task):
            try:
                pixels = as_pixels(file, self._settings.loading.with_any_turn)
            except ValueError as error:
                errors[file] = error
            else:
                yield file, pixels[:, :: self._step]
        if len(errors) == len(self.files):
            raise errors[self.files[0]]
        self.files = [file for file in self.files if file not in errors]
        for left_out in errors.values():
            warnings.warn(f"{left_out}. It is left out", stacklevel=1)

    def pixels(self, task: str) -> Iterator[Array]:
        return (pixels for _, pixels in self._named(task))

    def feeds(self, task: str) -> Iterator[tuple[Path, Arrays]]:
        for file, pixels in self._named(task):
            boxes = (
                [self._boxes(file, pixels.shape[:2])[: self._settings.max_given_boxes]]
                if self._boxes
                else None
            )
            yield file, prepare(self._settings, [pixels], np.dtype(np.float32), boxes)


class Archives:
    def __init__(self, files: Sequence[Path], model: ir.Model) -> None:
        self.files, self._model = list(files), model

    def arrays(self, task: str) -> Iterator[Arrays]:
        return (arrays for _, arrays in self.feeds(task))

    def feeds(self, task: str) -> Iterator[tuple[Path, Arrays]]:
        for file in tracked(self.files, task):
            yield from read_examples(self._model, [str(file)])
