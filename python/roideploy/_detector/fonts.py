"""Finds a font that has the letters of a class name."""

import functools
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import ImageFont

from roideploy._core.platform import font_folders
from roideploy._core.text import escaped

_NO_LETTER = "\U0010fffd"  # which a font draws as it draws any that it lacks
_TRIAL_SIZE = 24


@functools.cache
def _font_files() -> list[Path]:
    """The machine's, with upright sans-serif ones first."""
    files = [file for folder in font_folders() for file in folder.rglob("*.[otOT][tT][fcFC]")]

    def rank(file: Path) -> tuple[bool, bool, int, Path]:
        name = file.stem.lower()
        is_styled = any(style in name for style in ("bold", "italic", "oblique", "light", "thin"))
        return is_styled, "sans" not in name, len(name), file

    return sorted(files, key=rank)


@functools.lru_cache(maxsize=64)
def load_font(file: Path | None, size: int) -> Any:
    """None stands for Pillow's own, which has only ASCII."""
    return ImageFont.load_default(size) if file is None else ImageFont.truetype(file, size)


def _lacking(file: Path | None, letters: set[str]) -> set[str]:
    try:
        font = load_font(file, _TRIAL_SIZE)
        blank = bytes(font.getmask(_NO_LETTER))
        return {letter for letter in letters if bytes(font.getmask(letter)) == blank}
    except OSError:
        return letters


def _trials(letters: set[str]) -> Iterator[tuple[Path | None, set[str]]]:
    """Each font with the letters that it lacks, until one has them all."""
    yield None, letters
    if not letters:
        return
    for file in _font_files():
        yield file, (lacking := _lacking(file, letters))
        if not lacking:
            return


@functools.cache
def lettering(name: str) -> tuple[str, Path | None]:
    """The name as it is drawn, and its font's file. A letter that no font has becomes its code."""
    text = unicodedata.normalize("NFC", escaped(name))
    letters = {c for c in text if not c.isascii() and unicodedata.category(c) not in ("Zs", "Cf")}
    file, lacking = min(_trials(letters), key=lambda trial: len(trial[1]))
    if lacking:
        message = f"no font here has all the letters of {text}: install one, such as Noto's"
        warnings.warn(message, stacklevel=1)
    return "".join(f"[{ord(c):X}]" if c in lacking else c for c in text), file
