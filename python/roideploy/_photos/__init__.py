"""Reads photos as people have them. Each is read right, or refused with the cause."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from roideploy._photos.pillow import decode, from_pillow
from roideploy._photos.raster import Array, Raster
from roideploy._photos.tiff import decode_tiff, is_tiff

Photo = Array | Image.Image | str | os.PathLike[str]


def _pixels(raster: Raster, channels: int, name: str) -> Array:
    pixels = raster.pixels(channels)
    for note in raster.notes:
        warnings.warn(f"{name} {note}", stacklevel=1)
    return pixels


def _read(file: IO[bytes], channels: int, name: str) -> Array:
    raster = (decode_tiff(file) if is_tiff(file) else None) or decode(file)
    return _pixels(raster, channels, name)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, Warning):
        raise
    except Image.UnidentifiedImageError:
        raise ValueError(f"cannot read {name}: it is not a picture in a known format") from None
    except Exception as error:  # each decoder fails in its own way
        cause = getattr(error, "strerror", None) or str(error) or "it is damaged"
        raise ValueError(f"cannot read {name}: {cause}") from None


def read_photo(path: str | os.PathLike[str], *, channels: int = 3) -> Array:
    """Reads a photo as `Detector` does, turned the way up that a viewer shows it.

    It reads JPEG, PNG, TIFF, WebP, BMP, GIF, PPM, AVIF and JPEG 2000. Deeper samples are scaled to
    bytes, and colour profiles are ignored. Of several pages or frames it reads the first, and
    warns.

    Args:
        path: The photo's file.
        channels: 3 for RGB or 1 for grey, in which what is transparent becomes white. Any other
            number asks for the file's own channels, such as RGBA or a TIFF's bands, and the file
            must have exactly that many.

    Returns:
        (numpy.ndarray): The pixels, uint8 `[H,W,channels]` from 0 to 255.

    Raises:
        FileNotFoundError: There is no such file. This error is a `ValueError` too.
        ValueError: The file is damaged, too large or of an unknown format, or it does not have
            those channels. The message names the cause.

    Examples:
        >>> import roideploy
        >>> pixels = roideploy.read_photo("photo.jpg")
        >>> pixels.shape, pixels.dtype
        ((480, 640, 3), dtype('uint8'))
    """
    name = os.fspath(path)
    if not Path(path).is_file():
        raise MissingPhotoError(f"there is no image {name}")
    with _naming(name), open(path, "rb") as file:
        return _read(file, channels, name)


def decode_photo(content: bytes, channels: int, name: str) -> Array:
    """As `read_photo`, from the bytes of a file. Errors and warnings call it `name`."""
    with _naming(name):
        return _read(io.BytesIO(content), channels, name)


class MissingPhotoError(FileNotFoundError, ValueError):
    pass


def _from_array(array: Array, channels: int) -> Array:
    pixels = array[..., None] if array.ndim == 2 and channels == 1 else array
    if pixels.dtype == np.uint8 and pixels.ndim == 3 and pixels.size:
        if pixels.shape[2] == channels:
            return pixels
        if (pixels.shape[2], channels) == (3, 1):
            return Raster(pixels, colours=3).pixels(1)
    raise ValueError(
        f"the image is {array.dtype} of shape {list(array.shape)}, "
        f"but must be uint8 [H,W,{channels}]"
    )


def as_pixels(photo: Photo, channels: int) -> Array:
    """As `read_photo`, but also from a Pillow image or an array."""
    if isinstance(photo, str | os.PathLike):
        return read_photo(photo, channels=channels)
    if not isinstance(photo, Image.Image):
        return _from_array(np.asarray(photo), channels)
    # Pillow itself would scramble some turned TIFFs, and drop the low bits of deep colours.
    is_untouched = getattr(photo, "tile", None) and photo.tell() == 0
    path = getattr(photo, "filename", None)
    if is_untouched and photo.format in ("TIFF", "PNG") and path and os.path.isfile(path):
        return read_photo(os.fsdecode(path), channels=channels)
    try:
        return _pixels(from_pillow(photo), channels, "the image")
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the image: {error}") from None
