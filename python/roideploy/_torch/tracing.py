"""What torch.fx and TorchScript need of a function that they cannot follow line by line."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.fx import Proxy
from torch.fx.node import map_aggregate

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _find_proxy(values: Iterable[Any]) -> Proxy | None:
    """One of torch.fx's stand-ins for a value, among these or in a list of them."""
    for value in values:
        if isinstance(value, Proxy):
            return value
        if isinstance(value, (list, tuple)) and (proxy := _find_proxy(value)) is not None:
            return proxy
    return None


@torch.jit.unused
def is_symbolic(values: Any) -> bool:
    """Of a tuple of values, since TorchScript takes no `*values`."""
    for value in values:
        if type(value) is not Tensor:  # which eager calls pass quickly
            return _find_proxy(values) is not None
    return False


def record(function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
    """Adds the call to torch.fx's graph as one node.

    `torch.fx.wrap` would miss a function that the caller imported by name.
    """

    def without_arrays(value: Any) -> Any:
        return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value

    tracer = cast(Proxy, _find_proxy(arguments)).tracer
    given = map_aggregate((arguments, keywords), without_arrays)
    return cast(Tensor, tracer.create_proxy("call_function", function, *given))


def scripted_as(substitute: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """TorchScript, which takes no keyword-only defaults, compiles `substitute` in its place."""

    def decorate(function: _Function) -> _Function:
        vars(function)["__prepare_scriptable__"] = lambda: substitute
        return function

    return decorate
