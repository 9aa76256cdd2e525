"""Finds a TIFF's pictures, and reads their bands as they are, with tifffile."""

import contextlib
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._core.extras import is_installed
from roideploy._photos.loading import Loading, expect_modest

_PREVIEW_OR_MASK = 0b101  # of a page's type
_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN_ALPHA = 2
_MAX_BANDS = 16  # that a page's width is taken for


def is_tiff(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in _STARTS


def open_whole(file: IO[bytes]) -> Any:
    """tifffile itself only logs a cut, and goes on with the pages before it."""
    import tifffile

    tiff = tifffile.TiffFile(file)
    if not len(tiff.pages) or tiff.pages.next_page_offset is None:
        raise ValueError("it is cut short, or has no pages")
    file.seek(tiff.pages.next_page_offset)
    is_last = file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    first, images = tiff.pages.first, (tiff.imagej_metadata or {}).get("images", 1)
    if not is_last or (first.is_contiguous and images * first.nbytes > tiff.filehandle.size):
        raise ValueError("it is cut short")
    file.seek(0)
    return tiff


def _is_slide(tiff: Any) -> bool:
    """Its further pages are smaller copies and labels, which it does not mark as such."""
    return bool(tiff.is_svs or tiff.is_ndpi or tiff.is_philips)


def _describes_arrays(tiff: Any) -> bool:
    return bool(tiff.is_shaped or tiff.is_imagej or tiff.is_ome)


def stacks(tiff: Any) -> list[Any]:
    """The series of a file that describes arrays, or else its pages. Both have axes."""
    if _is_slide(tiff):
        return [tiff.pages.first]
    parts = tiff.series if _describes_arrays(tiff) else tiff.pages
    return [part for part in parts if not part.keyframe.subfiletype & _PREVIEW_OR_MASK]


def pages_of(stack: Any) -> list[Any]:
    return list(getattr(stack, "pages", None) or [stack])


def picture_pages(tiff: Any) -> list[int]:
    """Their numbers. Pillow would fail on a mask as it counts them."""
    if _is_slide(tiff):
        return [0]
    later = range(1, len(tiff.pages))
    return [0, *(n for n in later if not tiff.pages.get(n).subfiletype & _PREVIEW_OR_MASK)]


def expect_a_picture_on_each_page(tiff: Any) -> None:
    """Pillow knows of nothing but pages."""
    if not _describes_arrays(tiff):
        return
    for stack in stacks(tiff):
        is_an_array = len(stack.pages) > 1 and stack.axes[-1] == "X" and tiff.is_shaped
        if "C" in stack.axes or (is_an_array and stack.shape[-1] <= _MAX_BANDS):
            raise ValueError("its pages are bands or rows of one image: save it as RGB or as grey")
        if stack.size > len(stack.pages) * stack.keyframe.size:
            raise ValueError("it is a stack with one header: save it with a page for each picture")


def expect_plain(page: Any, loading: Loading) -> None:
    """Refuses the layouts whose stored samples are not what every loader gives."""
    space = getattr(page.photometric, "name", "")
    if space in ("MINISWHITE", "PALETTE", "SEPARATED", "CFA") or page.bitspersample == 1:
        raise ValueError(f"it has {page.bitspersample}-bit {space} samples: save it as grey or RGB")
    if loading.loader != "opencv_raw":
        return
    is_turned, has_planes = page.tags.valueof("Orientation", 1) != 1, page.axes.startswith("S")
    is_one_kind = space == "RGB" or loading.channels == 1
    if is_turned or has_planes or PLAIN_ALPHA in page.extrasamples or not is_one_kind:
        raise ValueError(
            "OpenCV does not give this TIFF's samples as they are stored: save it upright, as "
            "grey or as interleaved RGB with no alpha"
        )


def can_decode(page: Any) -> bool:
    """Pillow has decoders that tifffile gets only from an extra."""
    from tifffile import TIFF

    return page.compression in TIFF.DECOMPRESSORS and page.predictor in TIFF.UNPREDICTORS


@contextlib.contextmanager
def naming_the_extra() -> Iterator[None]:
    try:
        yield
    except (ValueError, ImportError, NotImplementedError) as error:
        if "imagecodecs" in str(error) and not is_installed("imagecodecs"):
            raise ValueError(f"{error}, which roideploy's 'codecs' extra brings") from None
        raise


def _decoded(stack: Any) -> Array:
    file_size = stack.parent.filehandle.size
    for shape in (stack.shape, stack.keyframe.chunks):
        expect_modest(shape, max(stack.dtype.itemsize, 4), file_size)
    for page in pages_of(stack):
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file_size:
            raise ValueError("it is cut short")
    with naming_the_extra():
        samples: Array = stack.asarray(maxworkers=1)
    return samples


def band_axis(stack: Any, channels: int) -> int | None:
    """Where the file names none, tifffile and ImageJ have stored an array's bands or rows."""
    for letter in "SC":
        if letter in stack.axes:
            return int(stack.axes.index(letter))
    if channels == 1 or stack.ndim < 3 or stack.axes[-3] == "T":
        return None
    return next((stack.ndim + n for n in (-1, -3) if stack.shape[n] == channels), None)


def read_pages(tiff: Any, loading: Loading) -> tuple[int, Iterator[Array]]:
    """Their number, and each in turn."""
    with_axes = [(stack, band_axis(stack, loading.channels)) for stack in stacks(tiff)]
    counts = [
        math.prod([length for n, length in enumerate(stack.shape) if n != axis][:-2])
        for stack, axis in with_axes
    ]

    def pages() -> Iterator[Array]:
        for stack, axis in with_axes:
            page = stack.keyframe
            expect_plain(page, loading)
            samples = _decoded(stack)
            samples = samples[..., None] if axis is None else np.moveaxis(samples, axis, -1)
            if not loading.is_raw and page.photometric.name == "RGB":
                samples = samples[..., :3]
            for place in np.ndindex(samples.shape[:-3]):
                picture = loading.as_stored(samples[place])
                yield loading.turned(picture, page.tags.valueof("Orientation"))

    return sum(counts), pages()
