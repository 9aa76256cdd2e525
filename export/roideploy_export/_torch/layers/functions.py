"""Stand-ins for a plain or an autograd function, which callers may hold under any name."""

from collections.abc import Callable
from types import CodeType
from typing import Any

from roideploy_export._torch.layers import StandIn

# Code can replace a function's own only if it closes over as many variables.
_FORWARDER = """
def enclose({cells}):
    def forward(*arguments, _replacement, **keywords):
        ({cells})
        return _replacement(*arguments, **keywords)
"""


def _only_code_in(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


class _Body:
    """A function's code, as an attribute that is restored by deleting it."""

    def __init__(self, function: Any) -> None:
        self._function, self._own = function, function.__code__

    @property
    def code(self) -> Any:
        return self._function.__code__

    @code.setter
    def code(self, code: CodeType) -> None:
        self._function.__code__ = code

    @code.deleter
    def code(self) -> None:
        self._function.__code__ = self._own


def code_stand_in(function: Any, code: CodeType) -> StandIn:
    return _Body(function), "code", code


def body_stand_ins(function: Any, replacement: Callable[..., Any]) -> list[StandIn]:
    """The function stays the same object, and passes its arguments on to `replacement`."""
    cells = "".join(f"{name}, " for name in function.__code__.co_freevars)
    module = compile(_FORWARDER.format(cells=cells), __file__, "exec")
    return [
        code_stand_in(function, _only_code_in(_only_code_in(module))),
        (function, "__defaults__", None),
        (function, "__kwdefaults__", {"_replacement": replacement}),
    ]


class _Absent:
    """Makes a class seem to lack an attribute."""

    def __get__(self, *_: Any) -> None:
        raise AttributeError


def function_stand_ins(function: type, replacement: Callable[..., Any]) -> list[StandIn]:
    """The TorchScript exporter follows `forward` only if there is no `symbolic`."""
    forward = staticmethod(lambda _context, *arguments: replacement(*arguments))
    hidden = [(function, "symbolic", _Absent())] if hasattr(function, "symbolic") else []
    return [(function, "forward", forward), *hidden]
