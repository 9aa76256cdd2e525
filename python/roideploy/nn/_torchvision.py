"""Base classes by which torchvision takes our modules for its own, where it is installed.

Its detectors' constructors and its feature extraction test a module's type.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch import nn

from roideploy._core.extras import require


def _import_operators() -> ModuleType | None:
    try:
        return require("torchvision.ops")
    except Exception:  # one that was built for another PyTorch fails in many ways
        return None


OPERATORS = _import_operators()


def _type_only(name: str) -> Any:
    if OPERATORS is None:
        return nn.Module
    original = getattr(OPERATORS, name)

    class TypeOnly(original):  # type: ignore[misc, valid-type]
        __repr__ = nn.Module.__repr__

        def __init__(self) -> None:
            super(original, self).__init__()

    return TypeOnly


if TYPE_CHECKING:
    DeformConv2d = nn.Module
    MultiScaleRoIAlign = nn.Module
    PSRoIAlign = nn.Module
    PSRoIPool = nn.Module
    RoIAlign = nn.Module
    RoIPool = nn.Module
else:
    DeformConv2d = _type_only("DeformConv2d")
    MultiScaleRoIAlign = _type_only("MultiScaleRoIAlign")
    PSRoIAlign = _type_only("PSRoIAlign")
    PSRoIPool = _type_only("PSRoIPool")
    RoIAlign = _type_only("RoIAlign")
    RoIPool = _type_only("RoIPool")
