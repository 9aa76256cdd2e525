"""Checks paths, and writes any file whole or not at all."""

import atexit
import contextlib
import errno
import gc
import itertools
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from roideploy._core import platform

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PATIENCE = 2  # seconds, for a file that is open


@contextlib.contextmanager
def naming(path: StrPath, only_for_room: bool = False) -> Iterator[None]:
    """An error speaks of the output, and not of its draft."""
    try:
        yield
    except OSError as error:
        if not error.strerror or (only_for_room and error.errno not in _NO_ROOM):
            raise
        raise type(error)(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def remove_folder(folder: Path) -> None:
    """One with a file that is still open, which Windows keeps, is removed as the program ends."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        atexit.register(gc.collect)  # which comes first


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """For a model whose weights a session may keep mapped after the block."""
    folder = Path(tempfile.mkdtemp(prefix="roideploy-"))
    try:
        yield folder
    finally:
        remove_folder(folder)


def _wait_until_free(paths: Sequence[Path]) -> None:
    """A virus scanner soon lets go of a file. So does a graph of our own that is no longer used."""
    deadline = time.monotonic() + _PATIENCE
    while held := next(filter(platform.is_held_open, paths), None):
        if time.monotonic() > deadline:
            raise PermissionError(errno.EACCES, f"a program has {held.name} open, so close that")
        gc.collect()
        time.sleep(0.05)


def _real_path(output: StrPath) -> Path:
    path = Path(output)
    names = path.parts[1:] if path.anchor else path.parts
    for name in names:
        if name != os.pardir and (reason := platform.why_name_is_forbidden(name)):
            raise ValueError(f"cannot write {os.fspath(output)}: {reason}")
    return Path(os.path.realpath(output))


@contextlib.contextmanager
def _scratch_for(path: StrPath) -> Iterator[tuple[Path, Path]]:
    """The file that `path` leads to, and a folder from which a file can be moved there."""
    target = _real_path(path)
    with naming(path):
        if os.path.lexists(target) and not target.is_file():
            raise IsADirectoryError(f"cannot write {path}: it is not a regular file")
        _wait_until_free([target])
        # Folders that are missing are made only at the end, so that a failure leaves none behind.
        nearest = next((folder for folder in target.parents if folder.exists()), target.parent)
        scratch = nearest / f".roideploy-{secrets.token_hex(4)}"
        scratch.mkdir(platform.PRIVATE_FOLDER)
    try:
        yield target, scratch
    finally:
        remove_folder(scratch)


def _make_durable(draft: Path, replaced: Path) -> None:
    """It also gets the rights of the file that it replaces."""
    # Windows flushes only a file that is open for writing.
    with draft.open("r+b" if os.access(draft, os.W_OK) else "rb") as written:
        os.fsync(written.fileno())
    if replaced.is_file():
        platform.copy_rights(replaced, draft)


def _expect_one_folder(path: StrPath, places: Iterable[Path]) -> None:
    """Runtimes look for a model's data beside the path that they are given, and nowhere else."""
    folder = Path(os.path.realpath(Path(path).absolute().parent))
    if stray := next((place for place in places if place.parent != folder), None):
        raise ValueError(
            f"cannot write {os.fspath(path)}: it has a data file that must lie beside it, and a "
            f"link leads to {stray}. Name an output that is no link"
        )


def _undo_move(file: Path, place: Path, aside: Path) -> None:
    if aside.exists():
        try:
            aside.replace(place)
        except OSError as error:
            advice = f"{error.strerror}. To get the old file back, rename {aside} to {place.name}"
            raise OSError(error.errno, advice) from None
    elif not file.exists():
        place.replace(file)


def _move_all_or_none(moves: Mapping[Path, Path], scratch: Path) -> None:
    """The last move decides. Until then, what the others replace waits beside its place."""
    *others, (last, target) = moves.items()
    asides = [place.with_name(f"{scratch.name}.{n}") for n, (_, place) in enumerate(others)]
    try:
        for (file, place), aside in zip(others, asides, strict=True):
            if place.is_file():
                place.replace(aside)
            file.replace(place)
        last.replace(target)
    finally:
        for (file, place), aside in zip(others, asides, strict=True):
            if last.exists():
                _undo_move(file, place, aside)
            else:
                with contextlib.suppress(OSError):
                    aside.replace(scratch / aside.name)


@contextlib.contextmanager
def staged(path: StrPath, made_from: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yields a path of the same name in a scratch folder near `path`.

    If the block ends well, that file and any others in the folder move into place, that file last.
    A link stays, and the file that it leads to is replaced. Nothing is left more readable than
    the files that it is `made_from`.
    """
    sources = [os.stat(source) for source in made_from]
    with _scratch_for(path) as (target, folder):
        draft = folder / target.name
        with naming(path, only_for_room=True):
            yield draft
        drafts = sorted(folder.iterdir(), key=lambda file: file == draft)
        moves = {file: Path(os.path.realpath(target.with_name(file.name))) for file in drafts}
        if len(drafts) > 1:
            _expect_one_folder(path, moves.values())
        with naming(path):
            for file, place in moves.items():
                if file.is_file():  # weights beside a private model are private too
                    _make_durable(file, place if place.exists() else target)
            for file, source in itertools.product(folder.rglob("*"), sources):
                platform.keep_as_private_as(source, file)
            _wait_until_free([*moves, *moves.values()])
            target.parent.mkdir(parents=True, exist_ok=True)
            if moves:
                _move_all_or_none(moves, folder)


def write_file(path: StrPath, content: bytes) -> None:
    """For what a library encodes, since Pillow does not notice a write that falls short."""
    with staged(path) as draft, naming(path):
        draft.write_bytes(content)


def expect_writable(path: StrPath) -> None:
    with _scratch_for(path):
        pass


def expect_file(path: StrPath, what: str) -> Path:
    if Path(path).is_dir():
        raise ValueError(f"{os.fspath(path)} is a folder, but the {what} must be one file")
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {what} {os.fspath(path)}")
    return Path(path)


def expect_distinct(output: StrPath, *inputs: StrPath | None) -> None:
    """However they are spelt, also through a link or a folder that is not there yet."""
    target = _real_path(output)
    if not os.path.exists(target):
        return
    for given in filter(None, inputs):
        if os.path.exists(given) and os.path.samefile(target, given):
            raise ValueError(f"the output {output} is also an input: choose another name")


def expect_distinct_model(output: StrPath, *inputs: StrPath | None) -> None:
    """The data file that it may get, too."""
    expect_distinct(output, *inputs)
    expect_distinct(f"{os.path.realpath(output)}.data", *inputs)
