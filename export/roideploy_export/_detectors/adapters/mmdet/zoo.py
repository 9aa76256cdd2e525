"""Builds the detector that the command line names as mmdet:CONFIG."""

import importlib
import warnings
from pathlib import Path
from typing import Any

from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from roideploy_export._detectors.adapters import Built, Request
from roideploy_export._detectors.adapters.counts import expect_class_count
from roideploy_export._detectors.adapters.mmdet.config import read_config
from roideploy_export._detectors.adapters.mmdet.parts import box_heads, overrides
from roideploy_export._detectors.adapters.packaged import find_config
from roideploy_export._torch.weights import Checkpoint, load_state


def zoo_of(framework: str) -> Path:
    package = Path(str(importlib.import_module(framework).__file__)).parent
    packaged = package / ".mim" / "configs"
    return packaged if packaged.exists() else package.parent / "configs"  # of a checkout


def _unsynchronise(node: Any) -> None:
    """mmcv's own SyncBN cannot be built outside a distributed run. Its weights are BN's."""
    if isinstance(node, dict) and node.get("type") == "MMSyncBN":
        node["type"] = "BN"
        for option in ("group", "stats_mode"):
            node.pop(option, None)
    if isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            _unsynchronise(child)


def _build_model(config: Any, path: Path, framework: str) -> Any:
    if "model" not in config:
        raise ValueError(f"{path} has no model")
    _unsynchronise(config.model)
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
    names = checkpoint.field("meta", "dataset_meta", "classes") or checkpoint.field(
        "meta", "classes"
    )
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
        warnings.warn("no --weights were given, so the weights are random", stacklevel=1)
    return Built(model, config)
