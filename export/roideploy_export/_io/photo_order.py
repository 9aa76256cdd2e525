"""Puts together the photos that give a detector inputs of one shape."""

from collections.abc import Sequence
from pathlib import Path

from PIL import ExifTags, Image

from roideploy._detector.settings import Settings

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_TURNED = (5, 6, 7, 8)  # the orientations that swap the sides


def _input_shape(photo: Path, settings: Settings) -> tuple[int, ...]:
    """From the file's header alone. A wrong answer costs only time."""
    try:
        with Image.open(photo, formats=_FORMATS) as image:
            width, height = image.size
            # PNG's own method would decode the picture, and TIFF's size is turned already.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            if orientation in _TURNED and image.format != "TIFF":
                width, height = height, width
        return settings.padded(settings.resized(height, width))
    except Exception:  # reading the photo will say what is wrong
        return ()


def by_input_shape(photos: Sequence[Path], settings: Settings) -> list[int]:
    return sorted(range(len(photos)), key=lambda place: _input_shape(photos[place], settings))
