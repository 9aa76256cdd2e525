"""Reads a photo as a model's own pipeline reads it, or refuses it with the cause."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from typing import IO, TypeVar

import numpy as np
from PIL import Image

from roideploy._core import dlpack
from roideploy._core.arrays import Array
from roideploy._photos import pillow, tiff
from roideploy._photos.loading import Loading, TooLargeError

Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview
_BEYOND_PILLOW = (50001,)  # WebP, which it takes for a compression that it has
ENCODED = (str, os.PathLike, bytes, bytearray, memoryview)
Page = TypeVar("Page")
Photo = Array | Image.Image | Encoded


class MissingPhotoError(FileNotFoundError, ValueError):
    pass


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, Warning):
        raise
    except Exception as error:  # each decoder fails in its own way
        cause = getattr(error, "strerror", None) or str(error) or "it is damaged"
        kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
        raise kind(f"cannot read {name}: {cause}") from None


def name_of(photo: Encoded) -> str:
    return os.fsdecode(photo) if isinstance(photo, str | os.PathLike) else "the photo"


def open_file(photo: Encoded) -> IO[bytes]:
    if not isinstance(photo, str | os.PathLike):
        return io.BytesIO(photo)
    if not os.path.exists(photo):
        raise MissingPhotoError(f"there is no image {name_of(photo)}")
    if not os.path.isfile(photo):
        kind = "a folder" if os.path.isdir(photo) else "a device or a pipe"
        raise ValueError(f"{name_of(photo)} is {kind}, and not a photo's file")
    with naming(name_of(photo)):
        return open(photo, "rb")


def _pages(file: IO[bytes], loading: Loading) -> tuple[int, Iterator[Array]]:
    layout = tiff.open_whole(file) if tiff.is_tiff(file) else None
    if layout is not None and loading.is_raw:
        return tiff.read_pages(layout, loading)
    if layout is None:
        try:
            return pillow.read_pages(file, loading)
        except Image.UnidentifiedImageError:
            raise ValueError("it is not a picture in a known format") from None
    tiff.expect_a_picture_on_each_page(layout)
    if layout.pages.first.compression not in _BEYOND_PILLOW:
        numbers = tiff.picture_pages(layout)
        with contextlib.suppress(Image.UnidentifiedImageError):
            return pillow.read_pages(file, loading, numbers)
    if loading.loader != "any":
        raise ValueError(
            "Pillow cannot read this TIFF's bands or samples: save it as 8-bit RGB or grey, or "
            "export a model that was trained on such files with --samples"
        )
    return tiff.read_pages(layout, loading)  # such as a GeoTIFF of three bands


@contextlib.contextmanager
def open_pages(
    photo: Encoded, loading: Loading, name: str | None = None
) -> Iterator[tuple[int, Iterator[Array]]]:
    """Yields the number of a file's pages or frames, and an iterator that reads each in turn."""
    name = name or name_of(photo)

    def named(pages: Iterator[Array]) -> Iterator[Array]:
        with naming(name):
            yield from map(np.ascontiguousarray, pages)

    with open_file(photo) as file:
        with naming(name):
            count, pages = _pages(file, loading)
        yield count, named(pages)


def first_page(pages: Iterator[Page], count: int, name: str) -> Page:
    if count > 1:
        warnings.warn(f"{name} has {count} pages, and only the first is read", stacklevel=1)
    return next(pages)


def _from_array(array: Array, loading: Loading, name: str | None) -> Array:
    samples = array[..., None] if array.ndim == 2 else array
    if samples.ndim == 3 and samples.size:
        is_colour = samples.dtype == np.uint8 and samples.shape[2] == 3
        if is_colour and loading.channels == 1 and not loading.is_raw:
            return pillow.from_pillow(Image.fromarray(samples), loading)
        fits = samples.dtype.name == loading.samples or loading.samples == "float32"
        if fits and samples.shape[2] == loading.channels:
            with naming(name or "the image"):
                return loading.as_stored(samples)
    raise ValueError(
        f"{name or 'the image'} is {array.dtype} of shape {list(array.shape)}, "
        f"but must be {loading.samples} [H,W,{loading.channels}]"
    )


def as_pixels(photo: Photo, loading: Loading, name: str | None = None) -> Array:
    """[H,W,C] in the model's own type. Of a file with several pages, it is the first."""
    if isinstance(photo, Image.Image):
        with naming(name or "the image"):
            if loading.samples != "uint8" and len(photo.getbands()) > 1:
                raise ValueError("Pillow keeps 8 bits of each colour: give the path or an array")
            return np.ascontiguousarray(pillow.from_pillow(photo, loading))
    if isinstance(photo, ENCODED):
        with open_pages(photo, loading, name) as (count, pages):
            return first_page(pages, count, name or name_of(photo))
    if (ordinal := dlpack.cuda_ordinal(photo)) is not None:
        return _from_array(dlpack.download(photo, ordinal), loading, name)
    if hasattr(photo, "__dlpack__") and not hasattr(photo, "__array__"):
        return _from_array(np.from_dlpack(photo), loading, name)
    if not hasattr(photo, "__array__"):
        raise TypeError(
            f"the photo is a {type(photo).__name__}, but must be a path, a file's bytes, "
            "a Pillow image or an array"
        )
    return _from_array(np.asarray(photo), loading, name)


def read_photo(
    path: str | os.PathLike[str], *, channels: int = 3, exif: str = "apply", samples: str = "uint8"
) -> Array:
    """Reads a photo as the training frameworks' loaders do, or refuses it where they disagree.

    It reads JPEG, PNG, TIFF, WebP, BMP, GIF, PPM, AVIF and JPEG 2000. Alpha and colour profiles are
    ignored, and 16-bit colours keep their high bytes. Of several pages or frames it reads the
    first, and warns. `Detector.read` reads a photo as one particular model's pipeline does.

    Args:
        path: The photo's file.
        channels: 3 for RGB or 1 for grey. Any other number asks for the file's own channels, such
            as RGBA or a TIFF's bands, and the file must have exactly that many.
        exif: `"apply"` turns the photo upright, as a viewer does. `"ignore"` leaves it as stored,
            but for a TIFF that is read as bytes, which every loader turns.
        samples: `"uint8"`, or `"uint16"` or `"float32"` for the file's own samples, which are
            never scaled. Any real numbers can be read as float32.

    Returns:
        (numpy.ndarray): The pixels `[H,W,channels]`, of that type.

    Raises:
        FileNotFoundError: There is no such file. This error is a `ValueError` too.
        ValueError: The file is damaged, too large or of an unknown format, or it does not have
            those channels or samples. The message names the cause.

    Examples:
        >>> import roideploy
        >>> pixels = roideploy.read_photo("photo.jpg")
        >>> pixels.shape, pixels.dtype
        ((480, 640, 3), dtype('uint8'))
    """
    is_picture = channels in (1, 3) and samples == "uint8"
    return as_pixels(path, Loading(channels, "any" if is_picture else "raw", exif, samples))
