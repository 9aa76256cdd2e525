"""Turns exceptions and floods of warnings into a plain line or two."""

import contextlib
import logging
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import roideploy
from roideploy._core.platform import ERASE_LINE
from roideploy_export._io.text import escaped

_OURS = tuple(str(Path(file).parent) for file in (roideploy.__file__, Path(__file__).parent))
_LIBRARIES = (*_OURS, "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_MAX_WARNINGS = 3


def _is_users(filename: str) -> bool:
    """Packages may also be installed for the user, or in the environment below this one."""
    is_package = re.search(r"[/\\](site|dist)-packages[/\\]", filename)
    return not (is_package or filename.startswith(_LIBRARIES))


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def was_interrupted(error: BaseException) -> bool:
    causes = _chain(error)
    return any(
        isinstance(e, KeyboardInterrupt) for cause in causes for e in (cause, cause.__context__)
    )


def one_line(text: object) -> str:
    """Without PyTorch's colours, and without a library's further paragraphs."""
    plain = re.sub(r"\x1b\[(96|0)m|\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(text))
    line = escaped(" ".join(plain.strip().partition("\n\n")[0].split()))
    return line if len(line) <= 500 else f"{line[:499]}…"


def explain(error: BaseException) -> str:
    """The root cause, and the line of the user's own code that led to it, if any."""
    root = _chain(error)[-1]
    frames = traceback.extract_tb(root.__traceback__)
    message = one_line(root)
    if isinstance(root, OSError) and root.strerror:
        message = f"{escaped(root.filename)}: {root.strerror}" if root.filename else root.strerror
    elif isinstance(root, MemoryError):
        message = message or "out of memory"
    elif not (frames and frames[-1].filename.startswith(_OURS)):
        message = f"{type(root).__name__}: {message}"
    if theirs := [frame for frame in frames if _is_users(frame.filename)]:
        message += f"\n  at {escaped(theirs[-1].filename)}:{theirs[-1].lineno}"
    return message


def warn(message: object, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    start = ERASE_LINE if stream.isatty() else ""  # which may show the progress
    print(f"{start}roideploy: warning: {one_line(message)}", file=stream)


@contextlib.contextmanager
def quiet_libraries(enabled: bool) -> Iterator[None]:
    """Shows the first few warnings that concern the user's code or come from ours, and no logs."""
    shown: set[str] = set()
    stream = sys.stderr  # a command may redirect it

    def show(message: Warning | str, _category: Any, filename: str, line: int, *_: Any) -> None:
        if filename.startswith(_OURS):
            warn(message, stream)
        elif _is_users(filename) and len(shown) < _MAX_WARNINGS:
            text = f"{filename}:{line}: {message}"
            if text not in shown:
                warn(text, stream)
            shown.add(text)

    if not enabled:
        yield
        return
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show  # type: ignore[assignment]
            yield
    finally:
        logging.disable(logging.NOTSET)
