"""Checks that a file on the disk becomes the same input in `Detector` as in the framework."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from roideploy._core.arrays import Array
from roideploy._detector.inputs import normalisation, prepare
from roideploy._detector.settings import Settings
from roideploy._photos import as_pixels
from roideploy_export._check.tensors import TOLERANCE, Difference, MismatchError
from roideploy_export._io.photos import synthetic_photo_for

STAGE = "the input from a file"
_LEVELS = 0.6  # by which two decoders, or two conversions to grey, differ on average

# From a file to the network's input [1,C,H,W], by the framework's own loader and pipeline.
OwnLoader = Callable[[Path], Array]


def _made_up_files(settings: Settings, folder: Path) -> Iterator[tuple[str, Path]]:
    pixels = synthetic_photo_for(settings, 96, 128)
    if settings.loading.is_raw:
        import tifffile

        colours = "rgb" if pixels.shape[2] in (3, 4) else "minisblack"
        layout = "contig" if pixels.shape[2] > 1 else None
        tifffile.imwrite(
            folder / "bands.tif", pixels.squeeze(), photometric=colours, planarconfig=layout
        )
        yield "a TIFF", folder / "bands.tif"
        return
    image, exif = Image.fromarray(pixels.squeeze()).convert("RGB"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(folder / "turned.jpg", exif=exif)
    yield "a JPEG that its EXIF tag turns", folder / "turned.jpg"
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(folder / "alpha.png")
    yield "a PNG with alpha", folder / "alpha.png"


def _fault(settings: Settings, ours: Array, theirs: Array) -> str | None:
    if ours.shape != theirs.shape:
        return f"has the shape {list(ours.shape)}, and {list(theirs.shape)} in the framework"
    unit, _, std = normalisation(settings)
    gaps = np.abs(ours - theirs)
    if settings.samples == "float32":
        is_same = gaps.mean() <= TOLERANCE * np.abs(theirs).mean()
    else:
        is_same = (gaps * unit * std[:, None, None]).mean() <= _LEVELS
    return None if is_same else f"is off by {gaps.mean():.3g} on average"


def compare_loading(
    settings: Settings, own_loader: OwnLoader, follows_exif: bool, examples: Sequence[Path]
) -> list[Difference]:
    """Turned photos count only if the settings have the loader's own rule for them."""
    loading = settings.loading if follows_exif else dataclasses.replace(settings.loading, exif=None)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        files = [*_made_up_files(settings, Path(folder)), *((str(p), p) for p in examples)]
        for name, path in files:
            try:
                pixels = as_pixels(path, loading)
            except ValueError:  # so `Detector` gives no result for it either
                continue
            ours = prepare(settings, [pixels], np.dtype(np.float32))["images"]
            if fault := _fault(settings, ours, own_loader(path)):
                raise MismatchError(
                    f"roideploy does not read {name} as the model's own pipeline does: "
                    f"the network's input {fault}"
                )
            found.append(Difference(STAGE, ours.size))
    return found
