"""A picture's samples as its file has them, and their way to upright bytes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]

MAX_PIXELS = 2**28
_SENSOR_BITS = (8, 10, 12, 14, 16)  # which cameras leave unscaled in a wider type
_FLOAT_WHITES = (1, 255, 4095, 65535)
_OVERSHOOT = 1.5  # filters and exposure leave floats somewhat beyond white
_DARKEST = 1 / 16  # floats that stay below this share of a white were not meant for it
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


def expect_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"it has {width}×{height} pixels, but may have 1 to {MAX_PIXELS:,}")


def _scaled(samples: Array, white: float) -> Array:
    if samples.dtype == np.uint8 and white == 255:
        return samples
    values = np.nan_to_num(samples.astype(np.float32) * np.float32(255 / white), copy=False)
    return np.asarray(values.clip(0, 255, out=values).round(out=values), np.uint8)


@dataclass
class Raster:
    samples: Array  # [H,W,S]: the colours, and then alpha or other bands
    colours: int  # 1 for grey, 3 for RGB and 4 for CMYK
    has_alpha: bool = False
    is_premultiplied: bool = False
    is_inverted: bool = False  # so that 0 is white
    bits: int | None = None  # of an integer sample, if its type has more
    orientation: int = 1
    notes: list[str] = field(default_factory=list)  # on what was guessed or left out

    def _full_scale(self) -> float:
        if self.samples.dtype.kind == "f":
            return 1
        return 2**self.bits - 1 if self.bits else int(np.iinfo(self.samples.dtype).max)

    def _integer_white(self, values: Array) -> float:
        full, peak = self._full_scale(), int(values.max())
        if values.min() < 0:
            raise ValueError("it has negative samples, so it is not known which one is black")
        if self.bits or full <= 255 or not peak or self.is_inverted or self.colours == 4:
            return full
        bits = next((bits for bits in _SENSOR_BITS if peak < 2**bits), None)
        if bits is None or 2**bits - 1 >= full:
            return full
        if bits > 8 and not (values % 257).any():  # bytes that were scaled to 16 bits
            return 65535
        self.notes.append(f"has no sample above {peak}, and is taken for {bits}-bit data")
        return int(2**bits - 1)

    def _float_white(self, values: Array) -> float:
        finite = values[np.isfinite(values)]
        if not finite.size:
            raise ValueError("it has only NaN or infinite samples")
        low, high = map(float, np.quantile(finite[:: finite.size // 10**6 + 1], [0.001, 0.999]))
        white = next((white for white in _FLOAT_WHITES if high <= _OVERSHOOT * white), None)
        if white is None or low < -white / 4 or 1 < high < _DARKEST * white:
            raise ValueError(
                f"its samples run from {low:.3g} to {high:.3g}, so it is not known which is white: "
                "scale them from 0 to 1"
            )
        return white

    def _bytes(self, bands: slice) -> Array:
        values = self.samples[..., bands]
        is_float = values.dtype.kind == "f"
        scaled = _scaled(values, (self._float_white if is_float else self._integer_white)(values))
        return 255 - scaled if self.is_inverted else scaled

    def _alpha(self) -> Array:
        alpha = self.samples[..., self.colours : self.colours + 1]
        if alpha.dtype.kind == "f":
            return _scaled(alpha, self._float_white(alpha))
        # Beside colours of fewer bits, it is opaque at their white or at its type's.
        peak = int(alpha.max())
        is_opaque_at_peak = peak in (2**bits - 1 for bits in _SENSOR_BITS) and not self.bits
        fits = is_opaque_at_peak and self.samples[..., : self.colours].max() <= peak
        return _scaled(alpha, peak if fits else self._full_scale())

    def _visible(self) -> Array:
        """Grey or RGB, over white."""
        pixels = self._bytes(slice(self.colours))
        if self.colours == 4:
            pixels = _scaled(
                (255 - pixels[..., :3]).astype(np.uint16) * (255 - pixels[..., 3:]), 255**2
            )
        if not self.has_alpha or (alpha := self._alpha()).min() == 255:
            return pixels
        if not self.is_premultiplied:
            pixels = _scaled(pixels.astype(np.uint16) * alpha, 255**2)
        return np.asarray(np.minimum(pixels, alpha) + (255 - alpha))

    def _with_channels(self, channels: int) -> Array:
        count = self.samples.shape[2]
        is_bands = self.colours == 1 and count > 1 + self.has_alpha
        if channels not in (1, 3) or is_bands:
            if count != channels or self.colours == 4:
                kind = "is CMYK" if self.colours == 4 else f"has {count} channel{'s' * (count > 1)}"
                raise ValueError(f"it {kind}, and {channels} are needed")
            if self.has_alpha and count == self.colours + 1:
                return np.concatenate([self._bytes(slice(self.colours)), self._alpha()], 2)
            return self._bytes(slice(None))
        pixels = self._visible()
        if pixels.shape[2] == channels:
            return pixels
        if channels == 3:
            return pixels.repeat(3, 2)
        return np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).convert("L"))[..., None]

    def pixels(self, channels: int) -> Array:
        pixels = self._with_channels(channels)
        is_transposed, down, across = _TURNS.get(self.orientation, (False, 1, 1))
        pixels = pixels.transpose(1, 0, 2) if is_transposed else pixels
        return np.ascontiguousarray(pixels[::down, ::across])


def note_on_frames(count: int, unit: str) -> list[str]:
    return [f"has {count} {unit}, and all but the first are left out"] if count > 1 else []
