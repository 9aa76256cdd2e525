"""A photo that is read a window at a time, at its own size or shrunken."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from roideploy._core.arrays import Array
from roideploy._photos import (
    ENCODED,
    Encoded,
    as_pixels,
    first_page,
    name_of,
    naming,
    open_file,
    open_pages,
    pillow,
)
from roideploy._photos.loading import Loading, TooLargeError
from roideploy._photos.tiff_windows import TiffWindows, page_windows

_MAX_OVERVIEW_BYTES = 2**26
_BLOCK = 1024  # the side of what is read at once, where nothing else says that


def can_be_sliced(given: object) -> bool:
    return hasattr(given, "shape") and hasattr(given, "__getitem__")


def shrunken(pixels: Array, factor: int) -> Array:
    """Each new pixel is the mean of a square of [H,W,C], whose edges are repeated to fill them."""
    if factor == 1:
        return pixels
    if any(missing := [-side % factor for side in pixels.shape[:2]]):
        pixels = np.pad(pixels, [(0, missing[0]), (0, missing[1]), (0, 0)], "edge")
    height, width, channels = pixels.shape
    lines = pixels.reshape(height // factor, factor, width, channels).sum(1, dtype=np.float32)
    means = sum(lines[:, start::factor] for start in range(factor)) / np.float32(factor**2)
    return np.asarray(means if pixels.dtype.kind == "f" else np.rint(means), pixels.dtype)


class LargePhoto:
    """`source` has a shape and can be sliced. Its windows are taken as any array is.

    What is read also goes into an *overview*, so that no second reading need make that.
    """

    def __init__(self, source: Any, loading: Loading, name: str = "the image") -> None:
        self._source, self._loading, self._name = source, loading, name
        sides = tuple(map(int, source.shape))
        has_few_bands = len(sides) == 2 or sides[2:] in ((1,), (3,), (loading.channels,))
        if not (has_few_bands or isinstance(source, TiffWindows)) or 0 in sides:
            raise ValueError(
                f"the image has the shape {list(sides)}, but must be [H,W,{loading.channels}]"
            )
        self.shape = (sides[0], sides[1], loading.channels)
        excess = math.prod(self.shape) * np.dtype(loading.samples).itemsize / _MAX_OVERVIEW_BYTES
        self.overview_scale: int = 2 ** max(math.ceil(math.log2(excess) / 2), 0)
        small = [-(-side // self.overview_scale) for side in sides[:2]]
        self._overview = np.zeros((*small, loading.channels), loading.samples)
        self._is_seen = np.zeros(small, bool)

    def _read(self, rows: slice, columns: slice) -> Array:
        if not isinstance(self._source, TiffWindows):
            return as_pixels(self._source[rows, columns], self._loading, "a window of the image")
        with naming(self._name):
            samples = self._source[rows, columns]
            if self._loading.is_raw or samples.shape[2] == self._loading.channels:
                return self._loading.as_stored(samples)
            picture = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
            return pillow.from_pillow(picture, self._loading)

    def _in_overview(self, top: int, left: int, height: int, width: int) -> tuple[slice, slice]:
        scale = self.overview_scale
        return np.s_[
            top // scale : -(-(top + height) // scale), left // scale : -(-(left + width) // scale)
        ]

    def _at_own_size(self, top: int, left: int, height: int, width: int) -> Array:
        scale, small = self.overview_scale, self._in_overview(top, left, height, width)
        rows, columns = (
            slice(part.start * scale, min(part.stop * scale, side))
            for part, side in zip(small, self.shape[:2], strict=True)
        )
        pixels = self._read(rows, columns)
        if not self._is_seen[small].all():
            self._overview[small], self._is_seen[small] = shrunken(pixels, scale), True
        return pixels[top % scale :, left % scale :][:height, :width]

    def overview(self) -> Array:
        """The whole photo, shrunken by `overview_scale`."""
        block = max(_BLOCK, self.overview_scale)
        for top, left in itertools.product(*(range(0, side, block) for side in self.shape[:2])):
            if not self._is_seen[self._in_overview(top, left, block, block)].all():
                self._at_own_size(top, left, block, block)
        return self._overview

    def preview(self, max_side: int) -> tuple[Array, int]:
        """The whole photo with no longer side, and the scale at which that is."""
        if max_side < 1:
            raise ValueError(f"max_side is {max_side!r}, but must be a whole number from 1 up")
        scale = max(2 ** math.ceil(math.log2(max(self.shape[:2]) / max_side)), self.overview_scale)
        return shrunken(self.overview(), scale // self.overview_scale), scale

    def window(self, top: int, left: int, height: int, width: int, scale: int = 1) -> Array:
        """Of the photo shrunken by `scale`, a power of two. It ends where the photo does."""
        if scale == 1:
            return self._at_own_size(top, left, height, width)
        if scale >= self.overview_scale:
            small = self._in_overview(*(scale * length for length in (top, left, height, width)))
            whole = self._overview if self._is_seen[small].all() else self.overview()
            return shrunken(whole[small], scale // self.overview_scale)
        step, stop = max(height // scale, 1), min(top + height, -(-self.shape[0] // scale))
        bands = (
            self._at_own_size(*(scale * n for n in (row, left, min(step, stop - row), width)))
            for row in range(top, stop, step)
        )
        return np.concatenate([shrunken(band, scale) for band in bands])


@contextlib.contextmanager
def _naming_the_cause(name: str, why_whole: str) -> Iterator[None]:
    try:
        yield
    except TooLargeError:
        raise ValueError(
            f"{name} is too large to read whole, and is not read in windows, since {why_whole}. "
            "Save it as a plain, tiled TIFF"
        ) from None


@contextlib.contextmanager
def open_large_pages(
    photo: Encoded, loading: Loading, name: str | None = None
) -> Iterator[tuple[int, Iterator[LargePhoto]]]:
    """As `open_pages`. A page is read whole unless it is a plain one of a TIFF."""
    name = name or name_of(photo)
    open_file(photo).close()  # which names a missing file in its own words
    with naming(name):
        windows = page_windows(functools.partial(open_file, photo), loading)
    if not isinstance(windows, str):
        yield len(windows), (LargePhoto(page, loading, name) for page in windows)
        return

    def whole(pages: Iterator[Array]) -> Iterator[LargePhoto]:
        with _naming_the_cause(name, windows):
            yield from (LargePhoto(page, loading, name) for page in pages)

    with contextlib.ExitStack() as stack:
        with _naming_the_cause(name, windows):
            count, pages = stack.enter_context(open_pages(photo, loading, name))
        yield count, whole(pages)


def as_large(photo: Any, loading: Loading) -> LargePhoto:
    if isinstance(photo, LargePhoto):
        return photo
    if isinstance(photo, ENCODED):
        with open_large_pages(photo, loading) as (count, pages):
            return first_page(pages, count, name_of(photo))
    return LargePhoto(photo if can_be_sliced(photo) else as_pixels(photo, loading), loading)
