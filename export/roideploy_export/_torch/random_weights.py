"""Finds the weights that a model's function initialised at random, and never replaced."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_OVERWRITING = ("copy_", "fill_", "zero_")


def _storages(values: Any) -> Iterator[torch.UntypedStorage]:
    for value in tree_leaves(values):
        if isinstance(value, Tensor) and torch._C._has_storage(value):
            yield value.untyped_storage()


def _lacks_statistics(norm: nn.BatchNorm2d) -> bool:
    if norm.running_mean is None or norm.running_var is None or not norm.affine:
        return False
    is_new = not norm.running_mean.any() and bool((norm.running_var == 1).all())
    return is_new and len(norm.weight.unique()) > 1


class RandomNumbers(TorchDispatchMode):
    """While it is entered, it follows the numbers from PyTorch's generators through each operator.

    Comparing two builds would miss a function that sets its own seed, and a model that is a global.
    """

    def __init__(self) -> None:
        super().__init__()
        self._random: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        ignores_first = name in _OVERWRITING or name.startswith("new_") or name.endswith("_like")
        read = _storages(args[1:] if ignores_first else args)
        is_drawn = torch.Tag.nondeterministic_seeded in operator.tags
        if is_drawn or any(storage in self._random for storage in read):
            self._random.update(_storages(result))
        elif name in _OVERWRITING:
            self._random.difference_update(_storages(result))
        return result

    def untrained_in(self, model: nn.Module) -> list[str]:
        """Its parameters that hold such numbers, or will once a lazy layer has run.

        Also the statistics of a batch norm that lacks them although its scales were trained.
        """
        random = [
            name
            for name, parameter in model.named_parameters()
            if nn.parameter.is_lazy(parameter)
            or any(storage in self._random for storage in _storages(parameter))
        ]
        return random or [
            f"{name}.running_mean"
            for name, norm in model.named_modules()
            if isinstance(norm, nn.BatchNorm2d) and _lacks_statistics(norm)
        ]
