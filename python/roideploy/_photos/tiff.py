"""Reads a TIFF's bands as they are, with tifffile."""

import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._core.extras import is_installed
from roideploy._photos.loading import Loading, expect_modest

_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PLAIN_ALPHA = 2
_PREVIEW_OR_MASK = 0b101


def is_tiff(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in _STARTS


def _decoded(series: Any, page: int | None) -> Array:
    """One page of the series, or all of it."""
    first, file_size = series.keyframe, series.parent.filehandle.size
    for shape in (series.shape if page is None else first.shape, first.chunks):
        expect_modest(shape, max(series.dtype.itemsize, 4), file_size)
    for part in series.pages if page is None else [series.pages[page]]:
        if max(map(sum, zip(part.dataoffsets, part.databytecounts, strict=True))) > file_size:
            raise ValueError("it is cut short")
    try:
        samples: Array = series.asarray(key=page, maxworkers=1)
    except (ValueError, ImportError, NotImplementedError) as error:
        if "imagecodecs" in str(error) and not is_installed("imagecodecs"):
            raise ValueError(f"{error}, which roideploy's 'codecs' extra brings") from None
        raise
    return samples


def _expect_plain(series: Any, loading: Loading) -> None:
    """Refuses the layouts whose stored samples are not what every loader gives."""
    page = series.keyframe
    space = getattr(page.photometric, "name", "")
    if space in ("MINISWHITE", "PALETTE", "SEPARATED", "CFA") or page.bitspersample == 1:
        raise ValueError(f"it has {page.bitspersample}-bit {space} samples: save it as grey or RGB")
    if loading.loader != "opencv_raw":
        return
    is_turned, has_planes = page.tags.valueof("Orientation", 1) != 1, page.axes.startswith("S")
    is_one_kind = space == "RGB" or loading.channels == 1
    if is_turned or has_planes or _PLAIN_ALPHA in page.extrasamples or not is_one_kind:
        raise ValueError(
            "OpenCV does not give this TIFF's samples as they are stored: save it upright, as "
            "grey or as interleaved RGB with no alpha"
        )


def _pictures(series: Any, channels: int) -> list[tuple[int | None, int | None]]:
    """For each, its page or None for all, and the axis of its bands."""
    page = series.keyframe
    # tifffile and ImageJ store an array's bands, or its rows, as pages.
    if len(series.shape) == 3 and "S" not in series.axes and channels > 1:
        if series.shape[2] == channels:
            return [(None, 2)]
        if series.shape[0] == channels:
            return [(None, 0)]
    axis = page.axes.index("S") if "S" in page.axes else None
    count = series.size // math.prod(page.shape)
    return [(number if count > 1 else None, axis) for number in range(count)]


def read_pages(file: IO[bytes], loading: Loading) -> tuple[int, Iterator[Array]]:
    """Their number, and each in turn."""
    import tifffile

    every = [
        s for s in tifffile.TiffFile(file).series if not s.keyframe.subfiletype & _PREVIEW_OR_MASK
    ]
    pictures = [(series, *each) for series in every for each in _pictures(series, loading.channels)]
    if not pictures:
        raise ValueError("it has no pages")

    def pages() -> Iterator[Array]:
        for series, page, axis in pictures:
            _expect_plain(series, loading)
            samples = _decoded(series, page)
            if page is not None or len(series.pages) == 1:
                samples = samples.reshape(series.keyframe.shape) if axis != 2 else samples
            samples = samples[..., None] if axis is None else np.moveaxis(samples, axis, -1)
            if samples.ndim != 3:
                raise ValueError(f"its axes are {series.axes}: save it as rows, columns and bands")
            orientation = series.keyframe.tags.valueof("Orientation")
            yield loading.turned(loading.as_stored(samples), orientation)

    return len(pictures), pages()
