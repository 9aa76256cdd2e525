"""The runtime that `roideploy tune` chose for a file, which travels in its metadata."""

import json
import os
import warnings
from typing import NamedTuple

from roideploy._core.extras import is_installed
from roideploy._runtime.outline import metadata_of, outline

KEY = "roideploy.runtime"


class Tuned(NamedTuple):
    runtime: str | None = None
    precision: str | None = None

    def to_metadata(self) -> dict[str, str]:
        return {KEY: json.dumps(self._asdict())} if self.runtime else {}


def as_tuned(path: str | os.PathLike[str], runtime: str | None, precision: str | None) -> Tuned:
    """The file's own choices, but for those that are given."""
    metadata = metadata_of(outline(path))
    try:
        own = Tuned(**json.loads(metadata.get(KEY, "{}")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"the model's {KEY} metadata is damaged: {error}") from None
    if own.runtime is None or runtime not in (None, own.runtime):
        return Tuned(runtime, precision)
    if runtime or precision or is_installed(own.runtime):
        return Tuned(own.runtime, precision or own.precision)
    warnings.warn(
        f"{os.fspath(path)} was tuned for {own.runtime}, which is not installed, so it runs more "
        f"slowly in ONNX Runtime. Install roideploy with the '{own.runtime}' extra",
        RuntimeWarning,
        stacklevel=4,
    )
    return Tuned()
