"""Stand-ins for other packages' RoI layers, which call our operators during a trace."""

import contextlib
import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from unittest import mock

# A class or a module, the name of one of its attributes, and what takes that one's place.
StandIn = tuple[Any, str, Any]

# The modules here that list `STAND_INS`, by the one without which no model can hold those layers.
_WITH_STAND_INS = {
    "torchvision.ops": "torchvision",
    "detectron2.layers": "detectron2",
    "mmcv.ops": "mmcv",
    "mmcv.ops.carafe": "mmcv_carafe",
    "mmdet.models": "mmdet",
    "mmrotate.models": "mmrotate",
}
# The same for `REFERENCES`.
_WITH_REFERENCES = {"detectron2.layers": "detectron2", "mmcv.ops": "mmcv_references"}


@contextlib.contextmanager
def patched(stand_ins: Iterable[StandIn]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in stand_ins:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def _modules_in_use(table: Mapping[str, str]) -> list[Any]:
    names = [name for needed, name in table.items() if sys.modules.get(needed)]
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def roi_layers() -> contextlib.AbstractContextManager[None]:
    modules = _modules_in_use(_WITH_STAND_INS)
    listed = [stand_in for module in modules for stand_in in module.STAND_INS]
    return patched([*listed, *importlib.import_module(f"{__name__}.attention").stand_ins()])


def reference_layers() -> contextlib.AbstractContextManager[None]:
    """Lets the original model run on the CPU, as the reference for its export.

    The layers that a framework has only for CUDA get stand-ins that share no code with ours.
    """
    modules = _modules_in_use(_WITH_REFERENCES)
    return patched([stand_in for module in modules for stand_in in module.REFERENCES])
