"""Prints lines in which a user's text stays text."""

import sys
from collections.abc import Sequence
from typing import TextIO

from roideploy._core.text import escaped as escaped


def some(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def say(*lines: object, stream: TextIO | None = None) -> None:
    print(*map(escaped, lines), sep="\n", file=stream or sys.stdout, flush=True)
