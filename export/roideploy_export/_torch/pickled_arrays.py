"""Stand-ins for what NumPy's pickles name. They make tensors, and only from plain numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_NUMBERS = ("b1", "i1", "i2", "i4", "i8", "u1", "f2", "f4", "f8")


class _Type:
    def __init__(self, code: str, *_: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


def _tensor(data: Any, kind: _Type, shape: tuple[int, ...], order: Any) -> Tensor | None:
    if kind.code not in _NUMBERS:
        return None
    data = data.encode("latin1") if isinstance(data, str) else data  # from Python 2
    array = np.frombuffer(data, kind.byte_order + kind.code).reshape(shape, order=order)
    return torch.from_numpy(array.astype(kind.code, order="C"))


def _from_buffer(
    data: Any, kind: _Type, shape: tuple[int, ...], order: str, axes: Any = None
) -> Tensor | None:
    """Protocol 5. The order "K" comes with a permutation of the axes."""
    tensor = _tensor(data, kind, shape, "C" if axes else order)
    return tensor.permute(*axes) if axes and tensor is not None else tensor


class PickledArray:
    tensor: Tensor | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.tensor = _tensor(data, kind, shape, "F" if is_fortran else "C")


def numpy_stand_in(module: str, name: str) -> Any:
    """Or None. Each is a new object, since a pickle can set attributes on what it is given."""
    if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
        return lambda text, _encoding: str.encode(text, "latin1")
    if (module, name) in (("builtins", "bytes"), ("__builtin__", "bytes")):  # and empty ones
        return lambda *_: b""
    if module.partition(".")[0] != "numpy":
        return None
    stand_ins: dict[str, Callable[..., Any]] = {
        "dtype": lambda *arguments: _Type(*arguments),
        "_reconstruct": lambda _kind, _shape, _code: PickledArray(),
        "_frombuffer": lambda *arguments: _from_buffer(*arguments),
        "scalar": lambda kind, data: _tensor(data, kind, (), "C"),
    }
    return stand_ins.get(name)
