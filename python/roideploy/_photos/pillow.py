"""Reads a picture with Pillow, and converts it as a framework's loader would."""

import os
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy._photos.loading import Loading, TooLargeError, expect_modest

# Pillow opens more than pictures, and hands some of that to other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_ALWAYS_BYTES = ("JPEG", "MPO", "WEBP", "BMP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WHITE_IS_ZERO = 0
_JPEG2000_SIZES = b"\xff\x4f\xff\x51"  # the markers before the sizes and the bits less one
_Tag = ExifTags.Base


def _orientation(image: Image.Image, loading: Loading) -> Any:
    """One that a method such as `rotate` made has no format, though it keeps the tag."""
    if image.format is None:
        return 1
    try:
        if loading.loader != "opencv":
            return image.getexif().get(_Tag.Orientation)
        exif = Image.Exif()  # without the XMP that Pillow adds
        exif.load(image.info.get("exif", b""))
        return exif.get(_Tag.Orientation)
    except Exception:  # the frameworks too take a photo with damaged tags as it is stored
        return 1


def _rows(image: Image.Image) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)


def _converted(image: Image.Image, loading: Loading) -> Array:
    """To bytes. Alpha is dropped, as every loader drops it."""
    if image.mode.startswith(("I", "F")) and not loading.follows_pillow:
        if loading.loader != "opencv" or not image.mode.startswith("I;16"):
            raise loading.other_samples("floats" if image.mode == "F" else "deeper than bytes")
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "LA" and loading.loader == "mmcv_pillow":
        raise ValueError("it is grey with alpha, which mmcv's Pillow backend lays on a colour")
    if image.mode == "P":  # whose transparency Pillow would warn of
        image = image.convert("RGBA")
    mode = _MODES[loading.channels]
    return _rows(image if image.mode == mode else image.convert(mode))


def from_pillow(image: Image.Image, loading: Loading) -> Array:
    image.load()  # which turns a TIFF, and removes its tag
    if not loading.is_raw:
        samples = _converted(image, loading)
    elif image.mode in ("1", "P", "PA", "CMYK"):
        raise ValueError(f"its mode is {image.mode}, and the model takes samples as they are")
    else:
        samples = loading.as_stored(_rows(image))
    return loading.turned(samples, _orientation(image, loading))


def _expect_plain_tiff(
    image: TiffImagePlugin.TiffImageFile, loading: Loading, file_size: int
) -> None:
    """Refuses the layouts that loaders read in different ways."""
    tags = image.tag_v2
    bands, bits = tags.get(_Tag.SamplesPerPixel, 1), max(tags.get(_Tag.BitsPerSample, (1,)))
    tile = (tags.get(_Tag.TileLength, 1), tags.get(_Tag.TileWidth, 1), bands)
    expect_modest(tile, -(-bits // 8), file_size)
    turn = image.getexif().get(_Tag.Orientation, 1)
    is_plain_turn = _Tag.TileWidth not in tags and _Tag.Orientation in tags
    if turn != 1 and (
        loading.loader == "pillow" or (loading.loader == "opencv" and not is_plain_turn)
    ):
        raise ValueError("the framework does not turn such a TIFF as its tag says: save it upright")
    if loading.follows_pillow:
        return
    if bits > 8 and tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        raise ValueError("its deep samples run from white to black: save it the other way round")
    if bands > 1 and bits > 8 and tags.get(_Tag.PlanarConfiguration) == 2:
        raise loading.other_samples(f"planes of {bits} bits")
    if bands > len(image.getbands()) and image.mode != "RGB":
        raise ValueError(f"it has {bands} bands, and no colours: save it as RGB or as grey")


def _unlike_opencv(image: ImageFile.ImageFile, loading: Loading) -> str | None:
    """What kind of file it is, if OpenCV gives other colours for it than Pillow does."""
    info, decoder = image.info, image.tile[0][0] if image.tile else ""
    has_gamma = image.mode not in ("L", "LA") and not info.keys().isdisjoint(("gamma", "srgb"))
    kinds = {
        "TIFF with alpha or in Lab": image.format == "TIFF" and "A" in image.mode,
        "GIF with transparency": image.format == "GIF" and "transparency" in info,
        "PPM whose white is not 255": decoder.startswith("ppm"),
        "PNG with a still before its animation": info.get("default_image", False),
        "colour PNG with a gamma, as grey": loading.channels == 1 and has_gamma,
    }
    return next((kind for kind, is_it in kinds.items() if is_it), None)


def _has_deep_colours(file: IO[bytes], image: Image.Image) -> bool:
    """Of a JPEG 2000, in which Pillow lets the brightest wrap round to black."""
    file.seek(0)
    header = file.read(2**16).partition(_JPEG2000_SIZES)[2]
    return len(image.getbands()) > 1 and header[38] & 0x7F >= 8


def _read_page(file: IO[bytes], image: ImageFile.ImageFile, loading: Loading) -> Array:
    file_size = _size_of(file)
    shape = (image.height, image.width, max(len(image.getbands()), loading.channels))
    if not loading.expects_large:  # and then Pillow's own limit is enough
        expect_modest(shape, np.dtype(loading.samples).itemsize, file_size)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _expect_plain_tiff(image, loading, file_size)
    if loading.loader == "opencv" and (kind := _unlike_opencv(image, loading)):
        raise ValueError(f"OpenCV reads a {kind} in its own way: save it as a plain PNG or JPEG")
    if image.format == "JPEG2000" and not loading.follows_pillow and _has_deep_colours(file, image):
        raise ValueError("it is a JPEG 2000 of more than 8 bits: save it as a PNG or a TIFF")
    if loading.loader == "opencv" and loading.channels == 1:
        image.draft("L", None)  # a JPEG's own grey, with no way round through RGB
    if loading.is_raw and image.format not in _ALWAYS_BYTES:
        if image.format != "PNG":
            raise ValueError("the model takes samples as they are, so give a TIFF or a PNG")
        # Pillow keeps only the high bytes of such colours.
        if image.mode.startswith("RGB") and ";16" in str(image.tile):
            file.seek(0)
            samples = loading.as_stored(require("imagecodecs").png_decode(file.read()))
            return loading.turned(samples, _orientation(image, loading))
    return from_pillow(image, loading)


def _size_of(file: IO[bytes]) -> int:
    place, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(place)
    return size


def read_pages(
    file: IO[bytes], loading: Loading, numbers: Sequence[int] | None = None
) -> tuple[int, Iterator[Array]]:
    """Their number, and each in turn. `numbers` are those of a TIFF's pages that are pictures."""
    Image.init()
    try:
        image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError:
        raise TooLargeError(
            f"it has more than Pillow's limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. "
            "Save it as a plain TIFF, which tile or --tile reads in windows"
        ) from None
    if numbers is None:  # a camera's further pictures in a JPEG are previews and depth maps
        numbers = range(1 if image.format == "MPO" else getattr(image, "n_frames", 1))

    def pages() -> Iterator[Array]:
        for number in numbers:
            image.seek(number)
            yield _read_page(file, image, loading)

    return len(numbers), pages()
