"""Decodes a picture with Pillow."""

import warnings
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from roideploy._photos.raster import Raster, expect_size, note_on_frames

# Pillow opens more than pictures, and hands some of that to other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")


def _orientation(image: Image.Image, notes: list[str]) -> int:
    """It reads that tag alone, so no other can be in the way."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value: Any = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(value[0] if isinstance(value, tuple | bytes) else value)
    except Exception:
        notes.append("has a damaged EXIF orientation, and is taken to be upright")
        return 1


def from_pillow(image: Image.Image) -> Raster:
    expect_size(image.height, image.width)
    image.load()  # which turns a TIFF, and removes its tag
    notes: list[str] = []
    orientation = _orientation(image, notes)
    if image.mode in ("La", "PA"):
        image = image.convert({"La": "LA", "PA": "RGBA"}[image.mode])
    is_deep = image.mode.startswith(("I", "F"))
    has_alpha, is_grey = image.has_transparency_data and not is_deep, image.mode in ("1", "L", "LA")
    mode = ("L" if is_grey else "RGB") + "A" * has_alpha
    image = image if is_deep or image.mode == mode else image.convert(mode)
    samples = np.asarray(image).reshape(image.height, image.width, -1)
    if image.mode == "I" and samples.min() >= 0 and samples.max() < 2**16:
        samples = samples.astype(np.uint16)  # as Pillow opens some 16-bit files
    colours = 1 if is_grey or is_deep else 3
    return Raster(samples, colours, has_alpha, orientation=orientation, notes=notes)


def _has_deep_colours(image: Any) -> bool:
    is_deep = image.format == "PNG" and any(";16" in str(tile[3]) for tile in image.tile)
    return is_deep and not image.mode.startswith("I")


def _deep_png(file: IO[bytes], image: Image.Image) -> Raster:
    """Pillow keeps only the high byte of each colour, in which 12-bit data is black."""
    import imagecodecs

    file.seek(0)
    samples = imagecodecs.png_decode(file.read())
    notes: list[str] = []
    count, orientation = samples.shape[2], _orientation(image, notes)
    return Raster(
        samples, 1 if count < 3 else 3, count % 2 == 0, orientation=orientation, notes=notes
    )


def decode(file: IO[bytes]) -> Raster:
    Image.init()
    file.seek(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of large pictures and damaged tags, which are judged here
        image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    with image:
        expect_size(image.height, image.width)
        # A camera's further pictures in a JPEG are previews and depth maps.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        raster = _deep_png(file, image) if _has_deep_colours(image) else from_pillow(image)
    raster.notes += note_on_frames(frames, "frames")
    return raster
