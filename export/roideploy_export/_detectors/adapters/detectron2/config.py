"""Reads a YAML configuration or a LazyConfig, with the user's changes."""

import ast
import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode, LazyConfig, get_cfg

from roideploy_export._detectors.adapters.packaged import expect_config
from roideploy_export._io.files import StrPath


def _pairs(settings: Sequence[str]) -> Iterator[tuple[str, str]]:
    """From KEY=VALUE, or from KEY and then VALUE, as detectron2's tools take a YAML's."""
    words = iter(settings)
    for word in words:
        key, has_value, value = word.partition("=")
        if (given := value if has_value else next(words, None)) is None:
            raise ValueError(f"the setting {key} has no value: write {key}=VALUE")
        yield key, given


def _keys(node: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from _keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def _read_yaml(
    path: str, settings: Sequence[str], functions: Sequence[Callable[[Any], object]]
) -> Any:
    config = get_cfg()
    for add_keys in functions:
        add_keys(config)
    known = set(_keys(config))
    # A user's backbone or head may read keys of its own, and so does a later detectron2.
    config.set_new_allowed(True)
    config.merge_from_file(path, allow_unsafe=True)
    keys = list(_keys(config))
    if others := [key for key in keys if key not in known]:
        message = f"detectron2 itself does not read these keys of {path}: {', '.join(others)}"
        warnings.warn(message, stacklevel=1)
    for key, value in _pairs(settings):
        if key not in keys:
            raise ValueError(f"the configuration has no key {key}")
        try:
            config.merge_from_list([key, value])
        except ValueError:
            raise ValueError(f"{key}={value} is not of that key's type") from None
    return config


def _read_lazy(path: str, settings: Sequence[str]) -> Any:
    config = LazyConfig.load(path)
    for key, value in _pairs(settings):
        if (first := key.partition(".")[0]) not in config:
            raise ValueError(f"the configuration has no key {first}; it has {', '.join(config)}")
        with contextlib.suppress(ValueError, SyntaxError):  # Hydra's grammar has no tuples
            if isinstance(literal := ast.literal_eval(value), tuple):
                value = str(list(literal))
        LazyConfig.apply_overrides(config, [f"{key}={value}"])
    return config


def read_config(
    path: StrPath, settings: Sequence[str] = (), functions: Sequence[Callable[[Any], object]] = ()
) -> Any:
    file = expect_config(path, (".yaml", ".yml", ".py"))
    # Training from a LazyConfig also saves it as YAML, in which the keys are in lower case.
    if file.endswith(".py") or "model" in CfgNode.load_yaml_with_base(file, allow_unsafe=True):
        return _read_lazy(file, settings)
    return _read_yaml(file, settings, functions)
