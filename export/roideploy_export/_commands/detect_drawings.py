"""Names what `roideploy detect` draws, and writes its pictures."""

import io
import math
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from roideploy_export._io import files

_MAX_STEM_BYTES = 215  # which leaves room for the ending in a name of 255
PREVIEW_SIDE = 4096  # of a photo that is searched in tiles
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
        picture = picture.reduce(math.ceil(side / _MAX_JPEG_SIDE))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=92)
    files.write_file(path, content.getvalue())
