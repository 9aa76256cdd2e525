"""Builds the detector that the command line names as mmdet:CONFIG."""

import contextlib
import importlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from roideploy_export._detectors.adapters import RANDOM_WEIGHTS, Built, Request
from roideploy_export._detectors.adapters.counts import expect_class_count
from roideploy_export._detectors.adapters.mmdet.config import read_config
from roideploy_export._detectors.adapters.mmdet.parts import box_heads, overrides
from roideploy_export._detectors.adapters.packaged import find_config
from roideploy_export._torch.weights import Checkpoint, load_state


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


def _build_model(config: Any, path: Path, framework: str) -> Any:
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


def _stored_names(checkpoint: Checkpoint, count: int) -> list[str] | None:
    """A model is often trained with more classes than its data has, which then stay unused."""
    names = checkpoint.field("meta", "dataset_meta", "classes")
    names = names or checkpoint.field("meta", "classes")
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return None
    if len(names) != count:
        message = f"{checkpoint.path} names {len(names)} classes, and the model has {count}"
        warnings.warn(message, stacklevel=1)
    return [*names, *map(str, range(len(names), count))][:count]


def load_weights(model: Any, checkpoint: Checkpoint) -> None:
    state, last = checkpoint.find(model.state_dict().keys()), box_heads(model)[-1]
    path = next(name for name, module in model.named_modules() if module is last)
    own, stored = (s.get(f"{path}.fc_cls.weight") for s in (model.state_dict(), state))
    if own is not None and stored is not None:
        count, setting = last.num_classes, f"model.{path}.num_classes"
        expect_class_count(count + len(stored) - len(own), count, checkpoint.path, setting)
    load_state(model, state, checkpoint.path)
    model.dataset_meta = {"classes": _stored_names(checkpoint, last.num_classes)}


def build(request: Request, framework: str = "mmdet") -> Built:
    path = find_config(request.name, framework, zoo_of(framework), (".py",))
    config = read_config(path, request.settings)
    model = _build_model(config, path, framework)
    overrides(model)
    if request.weights:
        load_weights(model, Checkpoint(request.weights, request.weights_key))
    else:
        warnings.warn(RANDOM_WEIGHTS, stacklevel=1)
    return Built(model, config)
