"""Where roideploy keeps what it can work out again."""

from pathlib import Path

from roideploy._core.platform import cache_home


def cache_folder() -> Path:
    return cache_home() / "roideploy"
