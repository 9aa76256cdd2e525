"""Builds the model that the command line names as file.py:name or package.module:name."""

import importlib
import importlib.util
import inspect
import os
import sys
from types import ModuleType
from typing import Any

from torch import nn

from roideploy_export._io.files import expect_file
from roideploy_export._io.text import split_at_colons


def import_source(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(source)
    path = expect_file(source, "Python file").resolve()
    sys.path.insert(0, str(path.parent))  # as when it is run, so that it finds its neighbours
    name = f"_roideploy_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def member_of(module: ModuleType, source: str, name: str) -> Any:
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        raise ValueError(f"{source} has no {name!r}; it defines {', '.join(own[:12]) or 'nothing'}")
    return getattr(module, name)


def build_model(spec: str) -> tuple[nn.Module, Any]:
    """The model, and its example inputs or None."""
    *path, name = split_at_colons(spec)
    if not (source := ":".join(path)) or not name:
        raise ValueError(
            f"the model is {spec!r}, but must be file.py:name, "
            "package.module:name, torchvision:NAME or FRAMEWORK:CONFIG"
        )
    made = member_of(import_source(source), source, name)
    if callable(made) and not isinstance(made, nn.Module):
        try:
            inspect.signature(made).bind()
        except TypeError as error:
            raise ValueError(f"{spec} must take no arguments, but is {error}") from None
        made = made()
    if isinstance(made, nn.Module):
        return made, None
    if isinstance(made, tuple | list) and len(made) > 1 and isinstance(made[0], nn.Module):
        return made[0], made[1] if len(made) == 2 else tuple(made[1:])
    raise ValueError(
        f"{spec} gives a {type(made).__name__}, but must give a module, "
        "or a module and its example inputs"
    )
