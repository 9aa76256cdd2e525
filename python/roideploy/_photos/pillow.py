"""Decodes a picture with Pillow."""

from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from roideploy._photos.raster import Array, Raster, expect_size, note_on_frames

# Pillow opens more than pictures, and hands some of that to other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_DEEP_FORMATS = ("PNG", "PPM", "JPEG2000")
_DARK = 64  # the high byte of 14 bits, rounded up


def _orientation(image: Image.Image, notes: list[str]) -> int:
    """It reads that tag alone, so no other can be in the way."""
    try:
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


def _deep_samples(file: IO[bytes], image: Image.Image, tile: Any) -> Array | None:
    """Those of a file with 16 bits for each colour."""
    import imagecodecs

    file.seek(0)
    if image.format == "PNG" and ";16" in str(tile[3]):
        return imagecodecs.png_decode(file.read())
    if image.format == "PPM" and tile[0] == "ppm" and tile[3][-1] == 2**16 - 1:
        samples = np.frombuffer(file.read(), ">u2", image.width * image.height * 3, tile[2])
        return samples.astype(np.uint16).reshape(image.height, image.width, 3)
    if image.format == "JPEG2000":
        samples = imagecodecs.jpeg2k_decode(file.read())
        return samples if samples.dtype == np.uint16 else None
    return None


def decode(file: IO[bytes]) -> Raster:
    Image.init()
    file.seek(0)
    with Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
        # A camera's further pictures in a JPEG are previews and depth maps.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        tiles = list(image.tile)
        raster = from_pillow(image)
        # Pillow keeps only the high byte of each colour, in which data of fewer bits is black.
        may_be_deep = image.format in _DEEP_FORMATS and image.mode in ("RGB", "RGBA")
        is_dark = may_be_deep and tiles and raster.samples[..., :3].max() <= _DARK
        if is_dark and (samples := _deep_samples(file, image, tiles[0])) is not None:
            raster.samples, raster.colours = samples, 1 if samples.shape[2] < 3 else 3
            raster.has_alpha = samples.shape[2] % 2 == 0
    raster.notes += note_on_frames(frames, "frames")
    return raster
