"""Reads a configuration, with the user's changes."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config, DictAction

from roideploy_export._detectors.adapters.openmmlab import import_framework
from roideploy_export._detectors.adapters.packaged import expect_config
from roideploy_export._io.files import StrPath

# mmdetection's own configurations have relative imports only inside `with read_base()`.
_LAZY_CONFIG_IMPORT = re.compile(rb"^(from \.|(from|import) detectron2\b)", re.MULTILINE)


def _has_key(node: Any, key: str) -> bool:
    for part in key.split("."):
        if isinstance(node, list | tuple):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, Mapping) or part not in node:
            return False
        node = node[part]
    return True


def _parse(settings: Sequence[str]) -> dict[str, Any]:
    for setting in settings:
        if "=" not in setting:
            raise ValueError(f"the setting {setting} has no value: write {setting}=VALUE")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, settings)
    return dict(parsed.options)


def _load(file: str) -> Any:
    try:
        config = Config.fromfile(file)
        config.get("model")  # a new-style file imports a name only when it is read
    except Exception:
        if not _LAZY_CONFIG_IMPORT.search(Path(file).read_bytes()):
            raise
        raise ValueError(
            f"{file} is no configuration of mmdetection's. "
            f"If it is a LazyConfig, give it as detectron2:{file}"
        ) from None
    return config


def read_config(path: StrPath, settings: Sequence[str] = ()) -> Any:
    if os.getcwd() not in sys.path:  # for its custom_imports, as when the framework's tools run
        sys.path.append(os.getcwd())
    config = _load(expect_config(path, (".py", ".json", ".yaml", ".yml")))
    if config.get("default_scope") == "mmrotate":
        import_framework("mmrotate")
    changes = _parse(settings)
    if new := [key for key in changes if not _has_key(config._cfg_dict, key)]:
        message = f"the configuration had no {', '.join(new)}, so check the spelling"
        warnings.warn(message, stacklevel=1)
    if config.get("test_dataloader") and any(key.startswith("test_pipeline") for key in changes):
        message = "a change to test_pipeline does nothing: change test_dataloader.dataset.pipeline"
        warnings.warn(message, stacklevel=1)
    config.merge_from_dict(changes)
    return config
