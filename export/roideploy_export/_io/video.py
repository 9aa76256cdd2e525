"""Reads a video's frames and writes drawn ones, with PyAV."""

import contextlib
import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy_export._io.files import expect_file

_TICK = Fraction(1, 60_000)  # of a second
_USUAL_RATE = 25
# A file that only lists others, or addresses, is no video.
_CONTAINERS = "mov,mp4,matroska,webm,avi,mpeg,mpegts,mpegvideo"


class Frame(NamedTuple):
    pixels: Array  # RGB, the way up that a player shows it
    seconds: float


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except require("av").FFmpegError as error:
        raise ValueError(f"cannot {what}: {error.strerror}") from None


class Reader:
    """It must be closed."""

    def __init__(self, path: Path) -> None:
        self._path, self._what = path, f"read {path}"
        name = f"file:{expect_file(path, 'video').absolute()}"
        with _naming(self._what):
            options = {"format_whitelist": _CONTAINERS}
            self._container = require("av").open(name, options=options, metadata_errors="replace")
        if not self._container.streams.video:
            self.close()
            raise ValueError(f"cannot {self._what}: it has no pictures")
        self._stream = self._container.streams.video[0]
        self.rate = self._stream.average_rate or self._stream.guessed_rate or _USUAL_RATE
        self.count: int = self._stream.frames  # as its header says, or 0

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        n = -1
        with _naming(self._what):
            for n, frame in enumerate(self._container.decode(self._stream)):
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                seconds = n / self.rate if frame.time is None else frame.time
                yield Frame(np.ascontiguousarray(pixels), float(seconds))
        if n + 1 < self.count:  # it is cut short, or an editor has hidden some
            message = f"{self._path} lists {self.count} frames, of which {n + 1} could be read"
            warnings.warn(message, stacklevel=1)


class Writer:
    """An MP4 file with no sound. It must be closed."""

    def __init__(self, path: Path, rate: Any, shown_as: Path) -> None:
        self._av, self._what = require("av"), f"write {shown_as}"
        self._container = self._av.open(f"file:{path}", "w", format="mp4")
        codec = "libx264" if "libx264" in self._av.codecs_available else "mpeg4"
        self._stream = self._container.add_stream(codec, rate, {"preset": "veryfast"})
        self._stream.time_base = self._stream.codec_context.time_base = _TICK
        self._last_tick = -1
        self.count = 0

    def write(self, picture: Image.Image, seconds: float) -> None:
        # Colours are stored for each two by two pixels.
        odd = ((0, picture.height % 2), (0, picture.width % 2), (0, 0))
        frame = self._av.VideoFrame.from_ndarray(np.pad(np.asarray(picture), odd, "edge"), "rgb24")
        if not self.count:
            self._stream.width, self._stream.height = frame.width, frame.height
        self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        with _naming(self._what):
            self._container.mux(self._stream.encode(frame))
        self.count += 1

    def close(self) -> None:
        with _naming(self._what), contextlib.closing(self._container):
            if self.count:
                self._container.mux(self._stream.encode(None))
