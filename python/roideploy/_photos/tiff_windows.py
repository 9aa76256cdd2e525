"""Reads windows of a TIFF, from those of its tiles or strips that they meet."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._photos import tiff
from roideploy._photos.loading import Loading, expect_modest

_MAX_PIXELS = 2**38  # that a file may claim, since it can have one stored tile stand for all


class TiffWindows:
    """Like an array [H,W,C] that can only be sliced, by rows and columns. `pages` are its bands."""

    def __init__(self, reopen: Callable[[], IO[bytes]], pages: Sequence[Any], bands: int) -> None:
        first = pages[0].keyframe
        self._reopen, self._first = reopen, first
        self.shape = (first.imagelength, first.imagewidth, bands)
        if self.shape[0] * self.shape[1] > _MAX_PIXELS:
            raise ValueError(f"it has more than {_MAX_PIXELS:,} pixels")
        self._offsets = np.concatenate([page.dataoffsets for page in pages]).astype(np.int64)
        self._lengths = np.concatenate([page.databytecounts for page in pages]).astype(np.int64)
        self._segment = (
            (first.tilelength, first.tilewidth)
            if first.is_tiled
            else (min(first.rowsperstrip, self.shape[0]), self.shape[1])
        )
        self._planes, self._samples = len(pages) * first.shaped[0], first.shaped[-1]
        self._counts = [-(-side // own) for side, own in zip(self.shape, self._segment)]  # noqa: B905
        file_size = first.parent.filehandle.size
        is_short = len(self._offsets) < self._planes * self._counts[0] * self._counts[1]
        if is_short or (self._offsets + self._lengths).max() > file_size:
            raise ValueError("it is cut short")
        self._is_plain = first.is_final and not first.is_tiled
        if not self._is_plain:
            expect_modest((*self._segment, self._samples), first.dtype.itemsize, file_size)
        self._stored = np.dtype(first.parent.byteorder + first.dtype.char)
        self._decode = first.decode
        self._decoded: collections.OrderedDict[int, Array] = collections.OrderedDict()

    def _segment_at(self, file: IO[bytes], index: int) -> Array:
        """[rows,columns,samples]."""
        if index not in self._decoded:
            file.seek(self._offsets[index])
            content = file.read(self._lengths[index]) or None
            with tiff.naming_the_extra():
                within_page = index % len(self._first.dataoffsets)
                pixels, _, shape = self._decode(
                    content, within_page, jpegtables=self._first.jpegtables
                )
            if pixels is None:  # a sparse file leaves out what has no data
                pixels = np.full(shape, self._first.nodata, self._first.dtype)
            self._decoded[index] = pixels[0]
        self._decoded.move_to_end(index)
        return self._decoded[index]

    def _rows(self, file: IO[bytes], plane: int, rows: range, columns: range, into: Array) -> None:
        """Of uncompressed strips, one of which may be the whole image."""
        pixel = self._samples * self._stored.itemsize
        for line, row in zip(into, rows, strict=True):
            strip, within = divmod(row, self._segment[0])
            start = self._offsets[plane * self._counts[0] + strip]
            file.seek(start + (within * self.shape[1] + columns.start) * pixel)
            line[:] = np.frombuffer(file.read(len(columns) * pixel), self._stored).reshape(
                line.shape
            )

    def _segments(
        self, file: IO[bytes], plane: int, rows: range, columns: range, into: Array
    ) -> int:
        """Returns how many it has read."""
        (height, width), counts = self._segment, self._counts
        down = range(rows.start // height, (rows.stop - 1) // height + 1)
        across = range(columns.start // width, (columns.stop - 1) // width + 1)
        for i, j in itertools.product(down, across):
            segment = self._segment_at(file, (plane * counts[0] + i) * counts[1] + j)
            top, left = i * height - rows.start, j * width - columns.start
            part = segment[max(-top, 0) : len(rows) - top, max(-left, 0) : len(columns) - left]
            into[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
        return len(down) * len(across)

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        rows, columns = (range(side)[part] for side, part in zip(self.shape, window))  # noqa: B905
        shape = (len(rows), len(columns), self._planes, self._samples)
        pixels, used = np.zeros(shape, self._first.dtype), 0
        with self._reopen() as file:
            for plane in range(self._planes):
                if self._is_plain:
                    self._rows(file, plane, rows, columns, pixels[:, :, plane])
                else:
                    used += self._segments(file, plane, rows, columns, pixels[:, :, plane])
        while len(self._decoded) > used:  # the next window shares some of them
            self._decoded.popitem(last=False)
        pixels = pixels.reshape(*shape[:2], -1)[..., : self.shape[2]]
        if getattr(self._first.photometric, "name", "") == "MINISWHITE":
            pixels = ~pixels
        return pixels * np.uint8(255) if pixels.dtype == bool else pixels


class NoWindowsError(Exception):
    """Says why a page must be read whole."""


def _bands_of_picture(page: Any, bands: int, loading: Loading) -> int:
    """How many of them make the picture, if the model's loader takes them as they are stored."""
    space = getattr(page.photometric, "name", "unknown")
    if page.dtype not in (np.uint8, bool) or page.bitspersample not in (1, 8):
        raise NoWindowsError(f"it has samples of {page.bitspersample} bits")
    is_colour = space == "RGB" or (space == "YCBCR" and page.compression.name == "JPEG")
    own = 3 if is_colour else 1
    if not is_colour and space not in ("MINISBLACK", "MINISWHITE"):
        raise NoWindowsError(f"its colours are {space}")
    if bands == own:
        return own
    has_alpha = page.extrasamples == (tiff.PLAIN_ALPHA,)
    if loading.loader in ("any", "pillow") and (
        has_alpha or (is_colour and not any(page.extrasamples))
    ):
        return own
    if loading.loader == "any" and space == "MINISBLACK" and bands == loading.channels:
        return bands
    raise NoWindowsError(f"it has {bands} bands, which loaders take in different ways")


def _as_windows(stack: Any, loading: Loading, reopen: Callable[[], IO[bytes]]) -> TiffWindows:
    page, pages = stack.keyframe, tiff.pages_of(stack)
    bands, axis = len(pages) * page.samplesperpixel, tiff.band_axis(stack, loading.channels)
    has_bands = stack.ndim == 3 and axis is not None and stack.shape[axis] == bands
    is_one_image = (stack.ndim == 2 or has_bands) and stack.size == len(pages) * page.size
    has_planes_of_jpeg = page.compression.name == "JPEG" and page.axes.startswith("S")
    causes = {
        "it is a stack": not is_one_image or (len(pages) > 1 and (axis != 0 or not loading.is_raw)),
        "its tag turns it": page.tags.valueof("Orientation", 1) != 1,
        "its JPEG compression is band by band": has_planes_of_jpeg,
        "its compression needs roideploy's 'codecs' extra": not tiff.can_decode(page),
    }
    for cause, holds in causes.items():
        if holds:
            raise NoWindowsError(cause)
    if loading.is_raw:
        tiff.expect_plain(page, loading)
        return TiffWindows(reopen, pages, bands)
    return TiffWindows(reopen, pages, _bands_of_picture(page, bands, loading))


def page_windows(reopen: Callable[[], IO[bytes]], loading: Loading) -> list[TiffWindows] | str:
    """One for each page, or else the reason why the file must be read whole."""
    with reopen() as file:
        if not tiff.is_tiff(file):
            return "it is no TIFF"
        try:
            return [_as_windows(s, loading, reopen) for s in tiff.stacks(tiff.open_whole(file))]
        except NoWindowsError as cause:
            return str(cause)
