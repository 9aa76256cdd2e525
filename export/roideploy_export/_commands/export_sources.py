"""Builds what `roideploy export` is given as names and files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from roideploy._core.extras import require

require("torch")

from torch import nn
from torch.utils._pytree import tree_map

from roideploy_export._detectors.adapters import (
    FRAMEWORKS,
    Built,
    Limits,
    Request,
    adapter_for,
    load_adapter,
)
from roideploy_export._detectors.wrappers import explain_wrapper, unwrap
from roideploy_export._io.arrays import is_archive, read_example
from roideploy_export._io.class_names import read_class_names
from roideploy_export._io.files import StrPath
from roideploy_export._torch.flat import from_numpy
from roideploy_export._torch.model_spec import build_model, import_source, member_of
from roideploy_export._torch.weights import Checkpoint, load_weights


@dataclass(frozen=True)
class Source:
    model: nn.Module
    config: Any
    example: Any
    class_names: list[str] | None


def _read_arrays(path: StrPath) -> Any:
    return tree_map(from_numpy, read_example(path))


def _read_examples(paths: Sequence[str], is_detector: bool) -> Any:
    if is_detector:
        return [_read_arrays(path) if is_archive(path) else path for path in paths]
    if len(paths) > 1:
        raise ValueError("only a detector takes more than one --example")
    return _read_arrays(paths[0])


def _load(model: nn.Module, checkpoint: Checkpoint) -> None:
    """A wrapper's checkpoint has all of it, and a detector's only that."""
    keys = model.state_dict().keys()
    is_whole = checkpoint.choice is None and checkpoint.coverage(keys) == len(keys)
    target = model if is_whole else unwrap(model)
    adapter = adapter_for(target)
    (adapter.load_weights if adapter else load_weights)(target, checkpoint)


def _import_all(sources: Sequence[str]) -> list[Callable[[Any], object]]:
    """Returns the functions that are named after a colon."""
    functions = []
    for source in sources:
        module, _, name = source.partition(":")
        imported = import_source(module)
        if name:
            functions.append(member_of(imported, module, name))
    return functions


def _build(spec: str, request: Request, config: str | None) -> tuple[Built, Any]:
    """Also the example inputs that a user's function gives, or None."""
    framework = spec.partition(":")[0]
    if request.weights_key is not None and not os.path.exists(request.weights or ""):
        raise ValueError("--weights-key chooses among the weights in a file: give --weights FILE")
    if request.norm_eps is not None and framework != "torchvision":
        raise ValueError("--norm-eps is only for torchvision:NAME")
    if request.settings and (framework == "torchvision" or framework not in FRAMEWORKS):
        raise ValueError(f"{spec} has no configuration that {request.settings[0]} could change")
    if request.config_functions and framework != "detectron2":
        raise ValueError("--import FILE:FUNCTION is only for detectron2:CONFIG")
    if framework in FRAMEWORKS:
        if config:
            raise ValueError(f"--config is only for file.py:name, and not for {spec}")
        return load_adapter(framework).build(request), None
    model, inputs = build_model(spec)
    if request.weights:
        _load(model, Checkpoint(request.weights, request.weights_key))
    return Built(model, config), inputs


def load_source(
    spec: str,
    *,
    weights: str | None,
    weights_key: str | None,
    norm_eps: float | None,
    settings: Sequence[str],
    imports: Sequence[str],
    config: str | None,
    examples: Sequence[str],
    classes: str | None,
    limits: Limits,
) -> Source:
    given_names = read_class_names(classes) if classes else None
    framework, _, name = spec.partition(":")
    if framework in FRAMEWORKS:
        load_adapter(framework)  # before a user's file imports the framework
    request = Request(name, weights, weights_key, norm_eps, settings, _import_all(imports))
    built, inputs = _build(spec, request, config)
    model, detector, configured = built.model, unwrap(built.model), built.config
    if adapter := adapter_for(detector):
        configured = adapter.configure(detector, built.config, limits)
    elif limits != Limits():
        raise ValueError(
            explain_wrapper(model) or "sizes, thresholds and counts can only be set for a detector"
        )
    has_arrays = inputs is not None or any(map(is_archive, examples))
    if not adapter and not has_arrays and (advice := explain_wrapper(model)):
        raise ValueError(advice)
    if examples:
        inputs = _read_examples(examples, adapter is not None)
    if inputs is None and not adapter:
        raise ValueError(
            f"{spec} gives no example inputs: return (model, inputs) from it, "
            "or add --example FILE.npz"
        )
    return Source(model, configured, inputs, given_names or built.class_names)
