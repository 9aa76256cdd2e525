"""The photos on which a detector is checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy._detector.resize import resize_image
from roideploy._detector.settings import Settings
from roideploy_export._io.photos import synthetic_photo_for

_STRIP = 12  # pixels across, once it is resized
_MADE_UP_CASES = 4
_MAX_ASPECT = 3  # a greatest side beyond that many least ones stands for no limit


@dataclass(frozen=True)
class Case:
    name: str
    photos: Sequence[Array]
    # What is checked in its place if the framework's own model does not take it.
    fallback: "Case | None" = None
    is_strip: bool = False


def _reshaped(photo: Array, height: float, width: float) -> Array:
    """Its middle in that shape, at that size."""
    height, width = max(int(height), 1), max(int(width), 1)
    scale = min(photo.shape[0] / height, photo.shape[1] / width)
    rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
    top, left = (photo.shape[0] - rows) // 2, (photo.shape[1] - columns) // 2
    pixels = resize_image(photo[top : top + rows, left : left + columns], height, width)
    pixels = pixels if photo.dtype.kind == "f" else pixels.round()
    return np.ascontiguousarray(pixels.transpose(1, 2, 0), photo.dtype)


def cases(settings: Settings, examples: Sequence[Array]) -> Iterator[Case]:
    """The examples, and the extremes of what the resizing can be given and can give."""
    if settings.fixed_size:
        short, long = sorted(settings.fixed_size)
    else:
        short = min(settings.min_size, settings.max_size)
        long = min(settings.max_size, _MAX_ASPECT * short)
    if factor := max(settings.scale_factor or [0]):
        short, long = round(short / factor), round(long / factor)
    synthetic = synthetic_photo_for(settings, 640, 640)
    source = max(examples, key=lambda photo: min(photo.shape[:2]), default=synthetic)
    # It comes first, since a framework may learn its scales from the first photo that it sees.
    yield Case("a large, wide picture", [_reshaped(source, 1.3 * short, 1.3 * long)])
    for n, photo in enumerate(examples):
        yield Case(f"example {n + 1}" if len(examples) > 1 else "the example", [photo])
    tall, small = _reshaped(source, long, short), _reshaped(synthetic, short / 2, short / 2)
    alone = Case("the tall picture alone", [tall])
    yield Case("a batch of a tall picture and a small one", [tall, small], alone)
    thicker = Case("a thicker wide strip", [_reshaped(source, short / 2, long)])
    yield Case("a wide strip", [_reshaped(source, _STRIP, long)], thicker, is_strip=True)
    thicker = Case("a thicker tall strip", [_reshaped(source, long, short / 2)])
    yield Case("a tall strip", [_reshaped(source, long, _STRIP)], thicker, is_strip=True)


def count_cases(examples: Sequence[Array]) -> int:
    return len(examples) + _MADE_UP_CASES


def case_inputs(settings: Settings, examples: Sequence[Array]) -> Iterator[dict[str, Array]]:
    """The plain graph's inputs for each photo of the cases."""
    for case in cases(settings, examples):
        for photo in case.photos:
            yield prepare(settings, [photo], np.dtype(np.float32))
