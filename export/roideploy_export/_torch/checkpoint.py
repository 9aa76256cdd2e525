"""Reads a checkpoint, a pickle of arrays or a safetensors file, and never runs code from it."""

import collections
import contextlib
import io
import pickle
import types
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from roideploy._core.extras import require
from roideploy_export._io.files import StrPath, expect_file
from roideploy_export._torch.pickled_arrays import PickledArray, numpy_stand_in

_REBUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_MAX_DEPTH = 32


class _TorchScriptError(Exception):
    pass


class PickledObject(dict[Any, Any]):
    """Stands in for any class or function that a pickle names. It keeps data, and does nothing."""

    attributes: Mapping[str, Any] = types.MappingProxyType({})

    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any, **_: Any) -> None:
        super().__init__()
        self.arguments = arguments
        if type(self).__name__ == "OptimizedModule":  # from torch.compile, which has no state
            self.__setstate__({"_modules": {"_orig_mod": arguments[0]}})
        elif len(arguments) == 1 and type(arguments[0]) is dict:  # such as mmengine's ConfigDict
            self.update(arguments[0])

    def __call__(self, *_: Any, **__: Any) -> "PickledObject":
        return PickledObject()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        """A pickled module is laid out as its state dict would be."""
        if isinstance(state, dict):
            self.attributes = state
            for part in ("_parameters", "_buffers", "_modules"):
                if isinstance(members := state.get(part), dict):
                    self.update(members)

    def _ignore(self, *_: Any) -> None:
        pass

    append = extend = add = _ignore


def is_module(content: Any) -> bool:
    return isinstance(content, PickledObject) and "_modules" in content.attributes


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so it gets no function of PyTorch's own.
        if module == "torch._utils" and name in _REBUILDERS:
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
            return lambda rebuild, _subclass, arguments, _state: rebuild(*arguments)
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if (module, name) == ("torch.storage", "_load_from_bytes"):  # a tensor in a plain pickle
            return lambda data: _load_storage(data)
        return numpy_stand_in(module, name) or type(name, (PickledObject,), {})


_INERT_PICKLE = types.SimpleNamespace(
    __name__="inert pickle",
    Unpickler=_Unpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)


def _is_torchscript(file: IO[bytes]) -> bool:
    """`torch.load` would hand such a file to TorchScript, which runs the code in it."""
    if not torch.serialization._is_zipfile(file):
        return False
    records = torch._C.PyTorchFileReader(file).get_all_records()
    file.seek(0)
    return "constants.pkl" in records


def _load(file: IO[bytes]) -> Any:
    """What `torch.save` wrote."""
    if _is_torchscript(file):
        raise _TorchScriptError
    # PyTorch's own safe reader knows more kinds of tensor, but refuses any other object.
    with contextlib.suppress(pickle.UnpicklingError):
        return torch.load(file, map_location="cpu", weights_only=True)
    file.seek(0)
    return torch.load(file, "cpu", _INERT_PICKLE, weights_only=False)


def _load_storage(data: bytes) -> Any:
    try:
        return _load(io.BytesIO(data))
    except RuntimeError:  # it is something else
        return PickledObject()


def _read(path: Path) -> Any:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if file.read(9)[8:] == b"{":
            return require("safetensors.torch").load_file(path)
        file.seek(0)
        if not torch.serialization._is_zipfile(file):
            # PyTorch's older format is a series of pickles that starts with a number.
            first = _Unpickler(file, encoding="latin1").load()
            if not isinstance(first, int):
                return first
            file.seek(0)
        return _load(file)


class Entry(NamedTuple):
    value: Any
    owner: Any  # the dict or the list that holds it, or the outermost pickled module


def _entries(
    content: Any, path: tuple[str, ...], owner: Any, seen: set[int]
) -> Iterator[tuple[str, Entry]]:
    content = content.tensor if isinstance(content, PickledArray) else content
    if isinstance(content, Tensor) or (path and path[-1].endswith("_extra_state")):
        yield ".".join(path), Entry(content, owner)
    elif isinstance(content, Mapping | list | tuple):
        if id(content) in seen or len(path) > _MAX_DEPTH:
            return
        seen.add(id(content))
        if is_module(content):
            yield ".".join(path), Entry(content, owner)
        if not is_module(owner):
            owner = content
        for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _entries(value, (*path, str(key)), owner, seen)


def read_checkpoint(path: StrPath) -> tuple[Any, dict[str, Entry]]:
    """All that it holds, and each tensor and module by its path, such as `ema.conv.weight`."""
    try:
        content = _read(expect_file(path, "weights file"))
    except (ImportError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except _TorchScriptError:
        raise ValueError(
            f"{path} is a TorchScript archive, and loading that could run code. "
            "Save the weights alone, with torch.save(model.state_dict(), path)."
        ) from None
    except Exception:
        raise ValueError(
            f"{path} is not a PyTorch checkpoint or a safetensors file, or is damaged"
        ) from None
    entries = dict(_entries(content, (), None, set()))
    if all(is_module(entry.value) for entry in entries.values()):
        raise ValueError(f"{path} holds no tensors")
    return content, entries
