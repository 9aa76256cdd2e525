"""Prints lines in which a user's text stays text."""

import re
import sys
from collections.abc import Sequence
from typing import TextIO

# Control characters, other line breaks, bytes that were no text, and changes of direction.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def escaped(text: object) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def some(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def say(*lines: object, stream: TextIO | None = None) -> None:
    print(*map(escaped, lines), sep="\n", file=stream or sys.stdout, flush=True)
