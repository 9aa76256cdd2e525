"""Finds a configuration by its file, or by its name in a framework's packaged zoo."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path

from roideploy_export._io.files import StrPath, expect_file


def expect_config(path: StrPath, suffixes: Sequence[str]) -> str:
    if expect_file(path, "configuration").suffix not in suffixes:
        raise ValueError(
            f"{path} is no configuration: its name must end in {' or '.join(suffixes)}"
        )
    return os.fspath(path)


def find_config(name: str, framework: str, zoo: Path, suffixes: Sequence[str]) -> Path:
    """A name may leave out its folder and its suffix. The first of `suffixes` is preferred."""
    if os.path.isfile(name):
        return Path(name)
    files = [file for suffix in suffixes for file in sorted(zoo.rglob(f"*{suffix}"))]
    wanted = "/" + Path(name).as_posix().removeprefix("configs/")
    for suffix in ("", *suffixes):
        found = [file for file in files if file.as_posix().endswith(wanted + suffix)]
        if len(found) > 1:
            names = ", ".join(str(file.relative_to(zoo)) for file in found)
            raise ValueError(f"{framework}'s zoo has more than one {name}: choose from {names}")
        if found:
            return found[0]
    by_name = {file.name: str(file.relative_to(zoo)) for file in files}
    near = [by_name[key] for key in difflib.get_close_matches(Path(name).name, by_name)]
    raise FileNotFoundError(
        f"there is no file {name}, and {framework}'s zoo has no such configuration"
        + (f"; the nearest are {', '.join(near)}" if near else "")
    )
