"""Checks the counts in a configuration. Classes count from 0, and the background has no name."""

import warnings
from collections.abc import Sequence

from roideploy_export._io.class_names import is_background


def checked_names(given: Sequence[str], count: int) -> list[str]:
    if len(given) != count:
        raise ValueError(
            f"got {len(given)} class names, but the model has {count} classes, "
            "and its background takes no name"
        )
    # labelme's converter makes this the first category, which is then trained as any other.
    classes = given[1:] if given[0] == "_background_" else given
    if background := next(filter(is_background, classes), None):
        raise ValueError(
            f"the class names have {background}, but this framework's background takes no name: "
            "if it is one of the model's own classes, give it another"
        )
    return list(given)


def names_of_training(names: Sequence[str], count: int, source: str) -> list[str] | None:
    """A model is often trained with more classes than its data has, which then stay unused.

    With fewer, the names cannot be those of its data.
    """
    if len(names) <= count:
        return [str(name) for name in names]
    warnings.warn(
        f"{source} names {len(names)} classes, and the model has {count}, so the file gets no "
        "names: give them to --classes",
        stacklevel=1,
    )
    return None


def expect_class_count(found: int, built: int, source: str, setting: str) -> None:
    """A zoo's configuration is often given with weights that were trained for other classes."""
    if found != built:
        raise ValueError(
            f"{source} has weights for {found} classes, and the configuration has {built}: "
            f"give the one that it was trained with, or add {setting}={found}"
        )


def expect_limit(count: int | None, setting: str) -> int:
    if count is None or count <= 0:
        raise ValueError(f"{setting} sets no limit, but the file's shapes are fixed: give it one")
    return int(count)
