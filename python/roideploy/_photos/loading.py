"""How a model's own pipeline turns a file into samples."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roideploy._core.arrays import Array

# Whose conversion to colour or grey bytes is followed. "any" takes only the files on which the
# usual ones agree, and the raw ones convert nothing.
LOADERS = ("any", "pillow", "mmcv_pillow", "opencv", "raw", "opencv_raw")
EXIF_RULES = ("apply", "ignore")
WHITES = {"uint8": 255, "uint16": 65535, "float32": 1}  # what a mean and a std count as 1

# By EXIF orientation: whether rows and columns change places, and then the step along each.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_NO_DATA = 1e30  # from here on, a network's sums overflow
_MAX_BYTES = 2**32
# Beyond so many bytes of samples, a file must hold this share of them.
_FREE_BYTES, _LEAST_SHARE = 2**27, 1 / 200


class TooLargeError(ValueError):
    """To be read whole."""


def expect_modest(shape: tuple[int, ...], itemsize: int, file_size: int) -> None:
    """Before anything is decoded, so that a small file cannot claim gigabytes."""
    size = np.prod(shape, dtype=float) * itemsize
    if size > min(_MAX_BYTES, max(_FREE_BYTES, file_size / _LEAST_SHARE)):
        limit = "4 GB" if size > _MAX_BYTES else f"{1 / _LEAST_SHARE:.0f} times the file's size"
        raise TooLargeError(
            f"its {'×'.join(map(str, shape))} samples would take {size / 1e6:,.0f} MB, which is "
            f"more than {limit}. If you trust it, read it yourself and give the array, "
            "or have it searched in tiles with tile or --tile"
        )


def expect_choices(fields: object, choices: Mapping[str, Sequence[str | None]]) -> None:
    """For each of its attributes that `choices` names."""
    for name, allowed in choices.items():
        if (value := getattr(fields, name)) not in allowed:
            names = ", ".join(filter(None, allowed))
            raise ValueError(f"{name} is {value!r}, but must be one of {names}")


@dataclass(frozen=True)
class Loading:
    channels: int = 3
    loader: str = "any"
    exif: str | None = "apply"  # None if the model does not say
    samples: str = "uint8"
    expects_large: bool = False  # so that a picture may be many times its file's size

    def __post_init__(self) -> None:
        expect_choices(self, {"loader": LOADERS, "exif": (*EXIF_RULES, None), "samples": [*WHITES]})

    @property
    def is_raw(self) -> bool:
        return self.loader in ("raw", "opencv_raw")

    @property
    def follows_pillow(self) -> bool:
        return self.loader in ("pillow", "mmcv_pillow")

    @property
    def with_any_turn(self) -> "Loading":
        """For photos that only serve as examples of real values."""
        return dataclasses.replace(self, exif=self.exif or "apply")

    def turned(self, samples: Array, orientation: Any) -> Array:
        """`samples` are [H,W,C], as they are stored."""
        if orientation not in _TURNS or self.exif == "ignore":
            return samples
        if self.exif is None:
            raise ValueError(
                "its EXIF tag turns it, which some loaders follow and others ignore, and the model "
                "does not say how it was trained. To take it upright, as a viewer shows it, give "
                "--exif apply, or exif='apply'. To take it as it is stored, give ignore"
            )
        is_transposed, down, across = _TURNS[orientation]
        return (samples.swapaxes(0, 1) if is_transposed else samples)[::down, ::across]

    def as_stored(self, samples: Array) -> Array:
        """[H,W,C] in the model's type, if that changes no value."""
        if (count := samples.shape[2]) != self.channels:
            noun = "channel" if count == 1 else "channels"
            raise ValueError(f"it has {count} {noun}, and the model takes {self.channels}")
        if self.samples == "float32" and samples.dtype.kind in "buif":
            floats = samples.astype(np.float32, copy=False)
            if not (np.abs(floats) < _NO_DATA).all():
                raise ValueError(
                    "it has NaN or infinite samples, or such as -3.4e38 for no data: fill those as "
                    "in training"
                )
            return floats
        if samples.dtype.name != self.samples:
            raise self.other_samples(samples.dtype.name)
        return samples.astype(self.samples, copy=False)  # in this machine's byte order

    def other_samples(self, kind: str) -> ValueError:
        return ValueError(
            f"its samples are {kind}, and the model takes {self.samples}. Convert them as in "
            "training, or export the model with the --samples that it was trained on"
        )
