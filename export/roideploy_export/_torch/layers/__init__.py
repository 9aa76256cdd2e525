"""Stand-ins for other packages' RoI layers, which call our operators during a trace.

Each module of `_PACKAGES` is named for its package, and lists its `STAND_INS`.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

# A class or a module, the name of one of its attributes, and what takes that one's place.
StandIn = tuple[Any, str, Any]

# Each package's stand-ins, by the module without which no model can hold one of its layers.
_PACKAGES = {
    "torchvision.ops": "torchvision",
    "detectron2.layers": "detectron2",
    "detectron2.layers.deform_conv": "detectron2_deform",
    "detectron2.layers.nms": "detectron2_nms",
    "mmcv.ops": "mmcv",
    "mmcv.ops.carafe": "mmcv_carafe",
    "mmcv.ops.deform_conv": "mmcv_deform",
    "mmcv.ops.nms": "mmcv_nms",
    "mmdet.models": "mmdet",
    "mmrotate.models": "mmrotate",
}


@contextlib.contextmanager
def patched(stand_ins: Iterable[StandIn]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in stand_ins:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def roi_layers() -> contextlib.AbstractContextManager[None]:
    packages = [name for needed, name in _PACKAGES.items() if sys.modules.get(needed)]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in packages]
    listed = [stand_in for module in modules for stand_in in module.STAND_INS]
    return patched([*listed, *importlib.import_module(f"{__name__}.attention").stand_ins()])
