"""Gives a model the settings of the module that `torch.save(model)` pickled with its weights.

These are the numbers, texts, lists and constant tensors in its layers, such as sizes and anchors.
"""

import inspect
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from roideploy_export._torch.checkpoint import PickledObject, is_module
from roideploy_export._torch.pickled_arrays import PickledArray

# The child that holds the model, by the class of its wrapper.
_WRAPPED = {
    **dict.fromkeys(("DataParallel", "DistributedDataParallel", "AveragedModel"), "module"),
    "OptimizedModule": "_orig_mod",
}
_PYTORCHS_OWN = frozenset(vars(nn.Module()))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str, Tensor, PickledArray)


def _is_helper(value: Any) -> bool:
    """Such as a box coder."""
    return hasattr(value, "__dict__") and not isinstance(value, nn.Module | Tensor)


def _without_arrays(value: Any) -> Any:
    if isinstance(value, PickledArray):
        return None if value.tensor is None else value.tensor.tolist()
    return type(value)(map(_without_arrays, value)) if isinstance(value, list | tuple) else value


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first.cpu(), second)
    return not isinstance(first, Tensor) and not isinstance(second, Tensor) and first == second


def _function_named_by(stored: Any) -> str | None:
    """One of PyTorch's compiled functions is pickled as a call of `getattr`."""
    if isinstance(stored, type):
        return stored.__name__.rpartition(".")[2]
    is_attribute = isinstance(stored, PickledObject) and type(stored).__name__ == "getattr"
    return str(stored.arguments[-1]) if is_attribute and stored.arguments else None


def _restore_values(
    own: MutableMapping[Any, Any], stored: Mapping[Any, Any], path: str, seen: set[int]
) -> Iterator[str]:
    if id(own) in seen:  # such as a sampler that refers to itself
        return
    seen.add(id(own))
    for name in [name for name in stored if name in own and name not in _PYTORCHS_OWN]:
        mine, theirs, place = own[name], stored[name], f"{path}.{name}"
        if _is_data(theirs):
            if _is_data(mine) and not _are_equal(mine, value := _without_arrays(theirs)):
                own[name] = value
                yield place
        elif function := _function_named_by(theirs):
            is_comparable = mine is None or inspect.isroutine(mine) or inspect.isclass(mine)
            if is_comparable and function != (own_name := getattr(mine, "__name__", None)):
                raise ValueError(f"{place} is {function} there, and {own_name} in the model")
        elif isinstance(mine, MutableMapping) and isinstance(theirs, Mapping):
            yield from _restore_values(mine, theirs, place, seen)
        elif _is_helper(mine) and isinstance(theirs, PickledObject) and theirs.attributes:
            _expect_same_class(mine, theirs, place)
            yield from _restore_values(vars(mine), theirs.attributes, place, seen)


def _expect_same_class(own: object, stored: PickledObject, path: str) -> None:
    mine, theirs = type(own).__name__, type(stored).__name__
    # Frozen, synchronised and plain batch norm are the same in evaluation.
    if mine != theirs and not ("BatchNorm" in mine and "BatchNorm" in theirs):
        raise ValueError(f"{path} is a {theirs} there, and a {mine} in the model")


def _restore_module(module: nn.Module, stored: PickledObject, path: str) -> Iterator[str]:
    while type(module).__name__ in _WRAPPED:
        module = module.get_submodule(_WRAPPED[type(module).__name__])
    while type(stored).__name__ in _WRAPPED:
        stored = stored[_WRAPPED[type(stored).__name__]]
    _expect_same_class(module, stored, path)
    if any(stored.attributes.get(hooks) and not vars(module)[hooks] for hooks in _HOOKS):
        raise ValueError(f"{path} has a hook there, and none in the model")
    for name in stored.attributes.keys() - vars(module).keys() - _PYTORCHS_OWN:
        if name[:1] != "_" and callable(getattr(type(module), name, None)):
            raise ValueError(f"{path}.{name} is replaced there, and not in the model")
    yield from _restore_values(vars(module), stored.attributes, path, set())
    constants = {name: stored[name] for name in module._non_persistent_buffers_set & stored.keys()}
    yield from _restore_values(module._buffers, constants, path, set())
    own = {name: child for name, child in module._modules.items() if child is not None}
    theirs = {name: child for name, child in stored.items() if is_module(child)}
    if odd := min(own.keys() ^ theirs.keys(), default=""):
        raise ValueError(f"{path}.{odd} is only {'in the model' if odd in own else 'there'}")
    for name, child in own.items():
        yield from _restore_module(child, theirs[name], f"{path}.{name}")


def restore_settings(model: nn.Module, stored: PickledObject, source: str) -> list[str]:
    """Returns the path of each setting that this changed."""
    try:
        return list(_restore_module(model, stored, "model"))
    except ValueError as error:
        raise ValueError(
            f"{source} holds a whole pickled model that was built in another way: {error}. "
            "Give the function that built it, as file.py:name"
        ) from None
