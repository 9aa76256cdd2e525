"""Reads a YAML configuration or a LazyConfig, with the user's changes."""

import ast
import contextlib
import dataclasses
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from detectron2.config import CfgNode, LazyConfig, get_cfg
from omegaconf import OmegaConf

from roideploy_export._detectors.adapters.detectron2 import point_rend
from roideploy_export._detectors.adapters.packaged import expect_config
from roideploy_export._io.files import StrPath
from roideploy_export._torch.request import Request

_EXPORTED_OF_LAZY = (
    "model",
    "dataloader.test.mapper",
    "dataloader.test.dataset.names",
    "dataloader.train.dataset.names",
    "train.init_checkpoint",
)


class _YamlReader(CfgNode):
    """Names an empty file. detectron2 reads each `_BASE_` through this method too."""

    @classmethod
    def load_yaml_with_base(cls, filename: str, allow_unsafe: bool = False) -> Any:
        with cls._open_cfg(filename) as file:
            if not isinstance(yaml.compose(file), yaml.MappingNode):
                raise ValueError(f"{filename} is no configuration: it has no keys")
        return super().load_yaml_with_base(filename, allow_unsafe)


def all_keys(node: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from all_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def with_projects(path: StrPath, request: Request) -> Request:
    """With PointRend's keys and heads for a YAML file that has those, unless the user adds them."""
    file = expect_config(path, (".yaml", ".yml", ".py"))
    if file.endswith(".py") or "POINT_HEAD" in _defaults(request).MODEL:
        return request
    written = _YamlReader.load_yaml_with_base(file, allow_unsafe=True)
    if "POINT_HEAD" not in (written.get("MODEL") or ()):
        return request
    add_keys = importlib.import_module(point_rend.PACKAGE).add_pointrend_config
    return dataclasses.replace(request, config_functions=[add_keys, *request.config_functions])


def _defaults(request: Request) -> Any:
    config = get_cfg()
    for add_keys in request.config_functions:
        add_keys(config)
    return config


def added_keys(config: Any, request: Request) -> list[str]:
    """Those of a YAML file that neither detectron2 nor a function of the user's declares."""
    known = set(all_keys(_defaults(request)))
    return [key for key in all_keys(config) if key not in known]


def _read_yaml(path: str, request: Request) -> Any:
    config = _defaults(request)
    config.set_new_allowed(True)  # a user's backbone or head may read keys of its own
    config.merge_from_file(path, allow_unsafe=True)
    keys = set(all_keys(config))
    for key, value in request.changes():
        if key not in keys:
            raise ValueError(f"the configuration has no key {key}")
        try:
            config.merge_from_list([key, value])
        except ValueError:
            raise ValueError(f"{key}={value} is not of that key's type") from None
    return config


def _exported_part(config: Any) -> list[Any]:
    parts = (OmegaConf.select(config, key) for key in _EXPORTED_OF_LAZY)
    return [OmegaConf.to_container(p, resolve=True) if OmegaConf.is_config(p) else p for p in parts]


def _read_lazy(path: str, request: Request) -> Any:
    config = LazyConfig.load(path)
    for key, value in request.changes():
        if (first := key.partition(".")[0]) not in config:
            raise ValueError(f"the configuration has no key {first}; it has {', '.join(config)}")
        with contextlib.suppress(ValueError, SyntaxError):  # Hydra's grammar has no tuples
            if isinstance(literal := ast.literal_eval(value), tuple):
                value = str(list(literal))
        is_exported = f"{key}.".startswith(tuple(f"{part}." for part in _EXPORTED_OF_LAZY))
        before = None if is_exported else _exported_part(config)
        LazyConfig.apply_overrides(config, [f"{key}={value}"])
        # Any other key counts only if one of those refers to it.
        if not is_exported and _exported_part(config) == before:
            request.expect_used([key])
    return config


def read_config(path: StrPath, request: Request) -> Any:
    file = expect_config(path, (".yaml", ".yml", ".py"))
    # Training from a LazyConfig also saves it as YAML, in which the keys are in lower case.
    if file.endswith(".py") or "model" in _YamlReader.load_yaml_with_base(file, allow_unsafe=True):
        return _read_lazy(file, request)
    return _read_yaml(file, request)
