"""Names and writes the pictures and videos that `roideploy detect` draws."""

import contextlib
import io
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from roideploy_export._io import files, video

_MAX_STEM_BYTES = 215  # which leaves room for the ending in a name of 255
_MAX_JPEG_SIDE = 65_500


class Names:
    """Gives each path once, and never that of an input."""

    def __init__(self, folder: Path, inputs: Iterable[files.StrPath]) -> None:
        self._folder, self._counts = folder, Counter[str]()
        self._taken = {os.path.realpath(path).casefold() for path in inputs}

    def take(self, stem: str, ending: str) -> Path:
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        path = self._folder / f"{stem}.{ending}"
        while os.path.realpath(path).casefold() in self._taken:
            self._counts[stem] += 1
            path = self._folder / f"{stem}.{self._counts[stem] + 1}.{ending}"
        self._taken.add(os.path.realpath(path).casefold())
        return path


def write_jpeg(picture: Image.Image, path: Path) -> None:
    if (side := max(picture.size)) > _MAX_JPEG_SIDE:
        picture = picture.reduce(-(-side // _MAX_JPEG_SIDE))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=92)
    files.write_file(path, content.getvalue())


class Film:
    """When it is closed, it has the frames so far. After one that fails, it is given up."""

    def __init__(self, path: Path) -> None:
        self._path, self._stack = path, contextlib.ExitStack()
        self._writer: video.Writer | None = None
        self._has_failed = False
        self.close = self._stack.close

    def write(self, picture: Image.Image, seconds: float, duration: float) -> None:
        if self._has_failed:
            return
        try:
            if self._writer is None:
                draft = self._stack.enter_context(files.staged(self._path))
                self._writer = video.Writer(draft, self._path, picture.size)
                self._stack.callback(self._writer.close)
            self._writer.write(picture, seconds, duration)
        except Exception:
            self._has_failed = True
            with self._stack:  # which removes the draft, and so makes room for the report
                raise
