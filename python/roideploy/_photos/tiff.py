"""Decodes a TIFF with tifffile, which knows the planes, depths and bands that Pillow misreads."""

from typing import IO, Any

import numpy as np

from roideploy._photos.raster import Array, Raster, expect_size, note_on_frames

_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOURS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "SEPARATED": 4}
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2
_PREVIEW_OR_MASK = 0b101
_MAX_BYTES = 2**32


def is_tiff(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in _STARTS


def _samples(page: Any) -> Array:
    expect_size(page.imagelength, page.imagewidth)
    if page.nbytes > _MAX_BYTES:
        raise ValueError("its samples take more than 4 GB")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ValueError("its samples are not real numbers")
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(ends, default=0) > page.parent.filehandle.size:
        raise ValueError("it is cut short")
    # Its axes are planes, depth, rows, columns and interleaved samples.
    planes = page.asarray(squeeze=False, maxworkers=1).reshape(page.shaped)[:, 0]
    samples: Array = planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _with_palette(raster: Raster, palette: Array) -> Raster:
    is_of_bytes = palette.max() < 256  # as some programs write it
    colours = (palette if is_of_bytes else palette >> 8).astype(np.uint8).T[raster.samples[..., 0]]
    has_alpha = raster.has_alpha and raster.samples.dtype == np.uint8
    samples = np.dstack([colours, raster.samples[..., 1 : 1 + has_alpha].astype(np.uint8)])
    return Raster(samples, 3, has_alpha, orientation=raster.orientation, notes=raster.notes)


def decode_tiff(file: IO[bytes]) -> Raster | None:
    """None for the colour spaces that Pillow converts."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        every: list[Any] = list(tiff.pages)
        pages = [page for page in every if not page.subfiletype & _PREVIEW_OR_MASK] or every
        if not pages:
            raise ValueError("it has no pages")
        page = pages[0]
        space = getattr(page.photometric, "name", str(page.photometric))
        is_jpeg = page.compression == tifffile.COMPRESSION.JPEG  # whose decoder gives RGB
        if space == "CIELAB" or (space == "YCBCR" and not is_jpeg):
            return None
        if space not in _COLOURS:
            raise ValueError(f"its colour space is {space}, as in a camera's raw file")
        samples, first_extra = _samples(page), next(iter(page.extrasamples), None)
        is_packed = samples.dtype.kind == "u" and page.bitspersample % 8 != 0
        orientation = page.tags.valueof("Orientation", 1)
        raster = Raster(
            samples,
            _COLOURS[space],
            has_alpha=first_extra in (_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA),
            is_premultiplied=first_extra == _PREMULTIPLIED_ALPHA,
            is_inverted=space == "MINISWHITE",
            bits=page.bitspersample if is_packed else None,
            orientation=orientation if isinstance(orientation, int) else 1,
            notes=note_on_frames(max(len(pages), page.imagedepth), "pages"),
        )
        return _with_palette(raster, page.colormap) if space == "PALETTE" else raster
