"""Reads a user's text, and prints lines in which it stays text."""

import codecs
import contextlib
import os
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from roideploy._core.platform import is_closed_pipe
from roideploy._core.text import escaped as escaped


def read_text(path: Path) -> str:
    content = path.read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise ValueError(f"line {line} of {path} is not UTF-8: save the file as UTF-8") from None


def split_at_colons(text: str) -> list[str]:
    """Takes apart an argument such as file.py:name, in which a path may have a drive's colon."""
    drive, rest = os.path.splitdrive(text)
    first, colon, others = rest.partition(":")
    return [drive + first, *(split_at_colons(others) if colon else ())]


def composed(name: str) -> str:
    """In one form, however its accents are encoded."""
    return unicodedata.normalize("NFC", name)


def some(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """A reader that has left is a BrokenPipeError on every system."""
    try:
        yield
    except OSError as error:
        if is_closed_pipe(error):
            raise BrokenPipeError from None
        raise


def say(*lines: object, stream: TextIO | None = None) -> None:
    with printing():
        print(*map(escaped, lines), sep="\n", file=stream or sys.stdout, flush=True)


def say_while_read(line: str) -> None:
    """For progress: the work goes on even if nobody reads on, as after `| head`."""
    with contextlib.suppress(BrokenPipeError):
        say(line)
