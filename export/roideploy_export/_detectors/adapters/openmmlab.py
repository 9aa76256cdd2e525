"""Imports mmdetection or mmrotate, whose last releases refuse what came after them but works."""

import collections.abc
import contextlib
from unittest import mock

from roideploy._core.extras import is_installed, require

# For each package, the last release of another that it takes, by the one that it wrongly refuses.
_REFUSED = {
    "mmdet": {"mmcv": {"2.2.0": "2.1.0"}},
    "mmrotate": {"mmcv": {"2.2.0": "2.1.0"}, "mmdet": {"3.2.0": "3.1.0", "3.3.0": "3.1.0"}},
}


def _import_claiming(name: str, refused: dict[str, dict[str, str]]) -> None:
    with contextlib.ExitStack() as stack:
        for other, releases in refused.items():
            module = require(other)
            release = releases.get(module.__version__, module.__version__)
            stack.enter_context(mock.patch.object(module, "__version__", release))
        require(name)


def import_framework(name: str) -> None:
    if name == "mmrotate" and is_installed(name):
        import_framework("mmdet")
    try:
        require(name)
    except AssertionError:
        _import_claiming(name, _REFUSED[name])
    # mmrotate takes it from where it was until Python 3.10.
    with mock.patch.object(collections, "Sequence", collections.abc.Sequence, create=True):
        require(f"{name}.models")
