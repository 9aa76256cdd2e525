"""Finds code that a model runs in place of its framework's, by reading the model."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import nn

# The classes that a part may have, the most special first, and the methods of each that a
# description stands for.
Stock = Mapping[type, Sequence[str]]
Part = tuple[str, object, Stock]  # its path in the model, the part itself, and what it may be


class Sealed:
    """Stands for images or results. It can be moved between devices, and any other use raises."""

    def to(self, *_: Any, **__: Any) -> "Sealed":
        return self

    cuda = cpu = float = contiguous = to

    def __bool__(self) -> bool:
        raise TypeError("it is sealed")


def _package_of(function: object) -> str:
    """By where it was defined, which also tells a method that was patched onto a stock class."""
    module_name = str(getattr(function, "__globals__", {}).get("__name__", ""))
    if module_name == "torch.utils._contextlib":  # torch.no_grad() as a decorator
        return _package_of(vars(function)["__wrapped__"])
    return module_name.partition(".")[0]


def replaced_logic(path: str, part: object, stock: type, methods: Sequence[str]) -> Iterator[str]:
    """Names each of those methods that is not the stock class's, and each hook."""
    if not isinstance(part, stock):
        yield f"{path}, which is a {type(part).__name__} and no {stock.__name__}"
        return
    packages = {kind.__module__.partition(".")[0] for kind in stock.__mro__}
    for name in methods:
        function = getattr(type(part), name)
        if name in vars(part):
            yield f"{path}.{name}"
        elif function is not getattr(stock, name) or _package_of(function) not in packages:
            yield f"{type(part).__name__}.{name}"
    if isinstance(part, nn.Module):
        if type(part).__call__ is not nn.Module.__call__:
            yield f"{type(part).__name__}.__call__"
        for hook in (*part._forward_pre_hooks.values(), *part._forward_hooks.values()):
            yield f"the hook {getattr(hook, '__name__', type(hook).__name__)} on {path}"


def _supported_class(path: str, part: object, stock: Stock, frameworks: Collection[str]) -> type:
    """Refuses any other class, and one of the framework's own that has other logic."""
    for kind, methods in stock.items():
        if isinstance(part, kind):
            own = [getattr(type(part), name) for name in methods]
            replaced = set(own) - {getattr(kind, name) for name in methods}
            if not any(_package_of(function) in frameworks for function in replaced):
                return kind
            break
    what = "missing" if part is None else f"a {type(part).__name__}"
    names = " or ".join(sorted(kind.__name__ for kind in stock))
    raise ValueError(f"{path} is {what}, which is not supported: only the stock {names} is")


def replaced_in(parts: Iterable[Part], frameworks: Collection[str]) -> list[str]:
    """What users replace. A part that is not supported at all is a ValueError."""
    found: list[str] = []
    for path, part, stock in parts:
        kind = _supported_class(path, part, stock, frameworks)
        found += replaced_logic(path, part, kind, stock[kind])
    return list(dict.fromkeys(found))
