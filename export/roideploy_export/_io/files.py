"""Checks paths, and writes any file whole or not at all."""

import contextlib
import errno
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def naming(path: StrPath, only_for_room: bool = False) -> Iterator[None]:
    """An error speaks of the output, and not of its draft."""
    try:
        yield
    except OSError as error:
        if not error.strerror or (only_for_room and error.errno not in _NO_ROOM):
            raise
        raise type(error)(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _scratch_for(path: StrPath) -> tuple[Path, tempfile.TemporaryDirectory[str]]:
    """The file that `path` leads to, and a folder from which a file can be moved there."""
    target = Path(os.path.realpath(path))
    with naming(path):
        if os.path.lexists(target) and not target.is_file():
            raise IsADirectoryError(f"cannot write {path}: it is not a regular file")
        # Folders that are missing are made only at the end, so that a failure leaves none behind.
        nearest = next(folder for folder in target.parents if folder.exists())
        return target, tempfile.TemporaryDirectory(prefix=".roideploy-", dir=nearest)


def _make_durable(draft: Path, replaced: Path) -> None:
    """It also gets the owner and the mode of the file that it replaces."""
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    if replaced.is_file():
        with contextlib.suppress(PermissionError):
            os.chown(draft, replaced.stat().st_uid, replaced.stat().st_gid)
        shutil.copymode(replaced, draft)


def _keep_private(draft: Path, source: os.stat_result) -> None:
    """Takes all rights from those who may not read the source."""
    own = draft.stat()
    others_read = source.st_mode & stat.S_IROTH
    group_reads = source.st_mode & stat.S_IRGRP if own.st_gid == source.st_gid else others_read
    barred = (0 if group_reads else stat.S_IRWXG) | (0 if others_read else stat.S_IRWXO)
    if own.st_mode & barred:
        draft.chmod(own.st_mode & ~barred)


def _expect_one_folder(path: StrPath, places: Iterable[Path]) -> None:
    """Runtimes look for a model's data beside the path that they are given, and nowhere else."""
    folder = Path(os.path.realpath(Path(path).absolute().parent))
    if stray := next((place for place in places if place.parent != folder), None):
        raise ValueError(
            f"cannot write {os.fspath(path)}: it has a data file that must lie beside it, and a "
            f"link leads to {stray}. Name an output that is no link"
        )


@contextlib.contextmanager
def staged(path: StrPath, made_from: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yields a path of the same name in a scratch folder near `path`.

    If the block ends well, that file and any others in the folder move into place, that file last.
    A link stays, and the file that it leads to is replaced. Nothing is left more readable than
    the files that it is `made_from`.
    """
    sources = [os.stat(source) for source in made_from]
    target, scratch = _scratch_for(path)
    with scratch as folder:
        draft = Path(folder, target.name)
        with naming(path, only_for_room=True):
            yield draft
        drafts = sorted(Path(folder).iterdir(), key=lambda file: file == draft)
        moves = {file: Path(os.path.realpath(target.with_name(file.name))) for file in drafts}
        if len(drafts) > 1:
            _expect_one_folder(path, moves.values())
        with naming(path):
            for file, place in moves.items():
                if file.is_file():  # weights beside a private model are private too
                    _make_durable(file, place if place.exists() else target)
            for file, source in itertools.product(Path(folder).rglob("*"), sources):
                _keep_private(file, source)
            target.parent.mkdir(parents=True, exist_ok=True)
            for file, place in moves.items():
                file.replace(place)


def write_file(path: StrPath, content: bytes) -> None:
    """For what a library encodes, since Pillow does not notice a write that falls short."""
    with staged(path) as draft, naming(path):
        draft.write_bytes(content)


def expect_writable(path: StrPath) -> None:
    _scratch_for(path)[1].cleanup()


def expect_file(path: StrPath, what: str) -> Path:
    if Path(path).is_dir():
        raise ValueError(f"{os.fspath(path)} is a folder, but the {what} must be one file")
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {what} {os.fspath(path)}")
    return Path(path)


def expect_distinct(output: StrPath, *inputs: StrPath | None) -> None:
    """However they are spelt, also through a link or a folder that is not there yet."""
    target = os.path.realpath(output)
    if not os.path.exists(target):
        return
    for given in filter(None, inputs):
        if os.path.exists(given) and os.path.samefile(target, given):
            raise ValueError(f"the output {output} is also an input: choose another name")


def expect_distinct_model(output: StrPath, *inputs: StrPath | None) -> None:
    """The data file that it may get, too."""
    expect_distinct(output, *inputs)
    expect_distinct(f"{os.path.realpath(output)}.data", *inputs)
