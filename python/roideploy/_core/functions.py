"""Copies of Python functions."""

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any


def copy_of(
    function: Any,
    namespace: dict[str, Any] | None = None,
    closure: tuple[CellType, ...] | None = None,
) -> Callable[..., Any]:
    """With the body that it has now, and perhaps with other variables around it."""
    namespace, closure = namespace or function.__globals__, closure or function.__closure__
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy
