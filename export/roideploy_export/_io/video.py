"""Reads the frames of a video, a camera or a stream as a player shows them, with PyAV."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy_export._io import files
from roideploy_export._io.addresses import is_address

_TICK = Fraction(1, 60_000)  # of a second
_USUAL_RATE = 25
_MAX_STRETCH = 3  # of a pixel, so that a small file cannot claim gigabytes
_PATIENCE = (20, 10)  # seconds, for a live source to open and for its next packet
# A file cannot lead to other files or to addresses, and an address cannot lead to files.
_CONTAINERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,mxf,ogg,nut,dv,h264,hevc,mjpeg,yuv4mpegpipe"
)
_PROTOCOLS = "http,https,httpproxy,crypto,tcp,tls,udp,rtp,srtp,srt,rtmp,rtmps"


class Frame(NamedTuple):
    pixels: Array  # RGB
    seconds: float  # since the first frame
    duration: float


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    """PyAV's own message holds the whole address."""
    av = require("av")
    try:
        yield
    except av.FFmpegError as error:
        cause = "it sent nothing for too long" if isinstance(error, av.ExitError) else None
        raise ValueError(f"cannot {what}: {cause or error.strerror}") from None


def _open(source: Path | str) -> Any:
    opened = functools.partial(require("av").open, metadata_errors="replace", timeout=_PATIENCE)
    if is_address(source):
        # Over UDP, packets are lost whenever the detector falls behind.
        options = {"protocol_whitelist": _PROTOCOLS, "rtsp_flags": "prefer_tcp"}
        return opened(source, options=options)
    path, options = Path(source).absolute(), {"format_whitelist": _CONTAINERS}
    if path.is_char_device():
        return opened(str(path), format="v4l2")
    if not path.is_fifo():
        return opened(f"file:{path}", options=options, timeout=None)
    with path.open("rb") as pipe:  # of which FFmpeg keeps a duplicate
        os.set_blocking(pipe.fileno(), False)  # or a silent one would outlast even a signal
        return opened(f"pipe:{pipe.fileno()}", options=options)


def _turn_of(frame: Any) -> tuple[bool, int, int]:
    """Whether rows and columns change places, and then the step along each."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    is_transposed = abs(b) > abs(a)
    down, across = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if down < 0 else 1, -1 if across < 0 else 1


class Reader:
    """Goes on past damage, and tells `on_damage` of it."""

    def __init__(self, source: Path | str, name: str, on_damage: Callable[[Exception], None]):
        self._av, self._source, self._name = require("av"), source, name
        self._on_damage = on_damage
        self.count = 0  # of frames, if its header says

    def _damaged(self, cause: str) -> None:
        self._on_damage(ValueError(f"cannot read all of {self._name}: {cause}"))

    @contextlib.contextmanager
    def _logged(self) -> Iterator[list[tuple[int, str, str]]]:
        """Some containers report a cut, or a stretch that they skip, only in FFmpeg's log."""
        logging = self._av.logging
        level = logging.get_level()
        logging.set_skip_repeated(False)
        with logging.Capture(local=False) as lines:
            logging.set_level(logging.ERROR)
            try:
                yield lines
            finally:
                logging.set_level(level)

    def _packets(self, stream: Any, opening_log: list[tuple[int, str, str]]) -> Iterator[Any]:
        packets, form = stream.container.demux(stream), stream.container.format.name
        count, end, log = 0, 0, opening_log
        while True:
            with self._logged() as lines:
                packet = next(packets, None)
            is_logged = any(name == form for _, name, _ in (*log, *lines))
            if is_logged or (packet is not None and packet.is_corrupt):
                self._damaged("it is damaged or cut short")
            if packet is None:
                break
            if packet.size:
                count += 1
                end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 1))
            yield packet
        # The count alone is also short where an editor hid frames, or a recorder dropped them.
        length = stream.frames if form == "avi" else stream.duration or 0
        if count < stream.frames and end < (stream.start_time or 0) + length:
            self._damaged(f"it is cut short, after {count} of its {stream.frames} frames")

    def _decoded(self, packets: Iterator[Any]) -> Iterator[Any]:
        for packet in packets:
            try:
                frames = packet.decode()
            except self._av.FFmpegError:
                frames = None
            if frames is None or any(frame.is_corrupt for frame in frames):
                self._damaged("it is damaged or cut short")
            yield from frames or ()

    def _shown(self, stream: Any, frames: Iterator[Any]) -> Iterator[Frame]:
        stretch = stream.sample_aspect_ratio or 1
        if not 1 / _MAX_STRETCH <= stretch <= _MAX_STRETCH:
            raise ValueError(f"cannot read {self._name}: its pixels are {stretch} times as wide")
        usual = 1 / Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
        turn, start, last, due = None, None, Fraction(-1), Fraction(0)
        for frame in frames:
            is_transposed, down, across = turn = turn or _turn_of(frame)
            pixels = frame.to_ndarray(width=round(frame.width * stretch), format="rgb24")
            pixels = (pixels.swapaxes(0, 1) if is_transposed else pixels)[::down, ::across]
            # AVI stores only the times of decoding.
            ticks = frame.dts if stream.container.format.name == "avi" else frame.pts
            if ticks is not None and (start is None or ticks * stream.time_base - start <= last):
                start = ticks * stream.time_base - due  # the clock starts, or starts again
            last = due if ticks is None else ticks * stream.time_base - start
            due = last + (getattr(frame, "duration", 0) * stream.time_base or usual)
            yield Frame(np.ascontiguousarray(pixels), float(last), float(due - last))

    def __iter__(self) -> Iterator[Frame]:
        with _naming(f"read {self._name}"):
            with self._logged() as opening_log:
                container = _open(self._source)
            with container:
                cover = self._av.stream.Disposition.attached_pic
                streams = [each for each in container.streams.video if not each.disposition & cover]
                if not streams:
                    raise ValueError(f"cannot read {self._name}: it has no pictures")
                if len(streams) > 1 and not is_address(self._source):
                    self._damaged(f"it has {len(streams)} video tracks, and only the first is run")
                self.count = streams[0].frames
                packets = self._packets(streams[0], opening_log)
                yield from self._shown(streams[0], self._decoded(packets))


class Writer:
    """An MP4 file with no sound, of the size of its first picture. It must be closed.

    It then has the frames so far. After one that fails, it is given up.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._stack = path, contextlib.ExitStack()
        self._stream: Any = None
        self._last_tick, self._duration, self._has_failed = -1, 0, False
        self.close = self._stack.close

    def _start(self, size: tuple[int, int]) -> None:
        av, self._size = require("av"), size
        draft = self._stack.enter_context(files.staged(self._path))
        self._stack.enter_context(_naming(f"write {self._path}"))
        container = self._stack.enter_context(av.open(f"file:{draft}", "w", format="mp4"))
        codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
        # With frames out of order, MP4 would lose the length of one whose rate varies.
        options = {"preset": "veryfast", "bf": "0", "colorspace": "smpte170m"}
        self._stream = container.add_stream(codec, _USUAL_RATE, options)
        self._stream.width, self._stream.height = size
        if codec == "libx264" and (size[0] % 2 or size[1] % 2):
            self._stream.pix_fmt = "yuv444p"  # the usual one stores colours for two by two pixels
        self._stream.time_base = self._stream.codec_context.time_base = _TICK
        self._stack.callback(self._encode, None)  # for the frames that the encoder holds back

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._duration  # which counts for the last one alone
            self._stream.container.mux(packet)

    def write(self, picture: Image.Image, seconds: float, duration: float) -> None:
        if self._has_failed:
            return
        try:
            if self._stream is None:
                self._start(picture.size)
            if picture.size != self._size:
                picture = ImageOps.pad(picture, self._size)
            frame = require("av").VideoFrame.from_image(picture)
            self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
            self._duration = round(duration / _TICK)
            frame.pts, frame.time_base = self._last_tick, _TICK
            self._encode(frame)
        except Exception:
            self._has_failed = True
            with self._stack:  # which removes the draft, and so makes room for the report
                raise
