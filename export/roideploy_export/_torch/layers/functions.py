"""Stand-ins for an autograd function, which callers may hold under any name."""

from collections.abc import Callable
from typing import Any

from roideploy_export._torch.layers import StandIn


class _Absent:
    """Makes a class seem to lack an attribute."""

    def __get__(self, *_: Any) -> None:
        raise AttributeError


def function_stand_ins(function: type, replacement: Callable[..., Any]) -> list[StandIn]:
    """The TorchScript exporter follows `forward` only if there is no `symbolic`."""
    forward = staticmethod(lambda _context, *arguments: replacement(*arguments))
    hidden = [(function, "symbolic", _Absent())] if hasattr(function, "symbolic") else []
    return [(function, "forward", forward), *hidden]
