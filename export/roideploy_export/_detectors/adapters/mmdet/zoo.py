"""Builds the model that the command line names as mmdet:CONFIG."""

import contextlib
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, TASK_UTILS, init_default_scope


def zoo_of(framework: str) -> Path:
    package = Path(str(importlib.import_module(framework).__file__)).parent
    packaged = package / ".mim" / "configs"
    return packaged if packaged.exists() else package.parent / "configs"  # of a checkout


def _parts(node: Any) -> Iterator[dict[str, Any]]:
    """Each dict that has a type, at any depth."""
    if isinstance(node, dict) and "type" in node:
        yield node
    if isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _parts(child)


def _unsynchronise(part: dict[str, Any]) -> None:
    """mmcv's own SyncBN cannot be built outside a distributed run. Its weights are BN's."""
    if part["type"] == "MMSyncBN":
        part["type"] = "BN"
        for option in ("group", "stats_mode"):
            part.pop(option, None)


def _import_type(part: dict[str, Any]) -> None:
    """A dumped new-style configuration has import paths for types, which few builders take."""
    if isinstance(part["type"], str) and part["type"].count(".") > 1:
        module, _, name = part["type"].rpartition(".")
        with contextlib.suppress(ImportError, AttributeError):  # the registry then names it
            part["type"] = getattr(importlib.import_module(module), name)


def build_model(config: Any, path: Path, framework: str) -> Any:
    if "model" not in config:
        raise ValueError(f"{path} has no model")
    for part in _parts(config.model):
        _unsynchronise(part)
        _import_type(part)
    init_default_scope(config.get("default_scope") or framework)
    try:
        return revert_sync_batchnorm(MODELS.build(config.model))
    except KeyError as error:
        unknown, _, advice = str(error.args[0]).partition(" registry. ")
        if not advice:
            raise
        raise ValueError(
            f"{unknown} registry: give the file that registers it to --import, "
            "or name it in custom_imports"
        ) from None


def is_ignored(config: Any, key: str) -> bool:
    """Whether the key is of a part such as a box coder, which takes any argument in silence."""
    *sections, name = key.split(".")
    part = config
    for section in sections:
        part = part[int(section) if isinstance(part, list | tuple) else section]
    kind = part.get("type") if sections[:1] == ["model"] and isinstance(part, dict) else None
    if isinstance(kind, str):
        with TASK_UTILS.switch_scope_and_registry(None) as registry:
            kind = registry.get(kind)
    if not inspect.isclass(kind) or name == "type":
        return False  # the layers, which another registry has, refuse what they do not know
    constructors = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    return not any(name in inspect.signature(each).parameters for each in constructors)
