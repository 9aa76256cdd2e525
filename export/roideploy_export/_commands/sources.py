"""Resolves what a user names or passes as a model, once, for `export` and `eval`."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from roideploy._core.extras import require

require("torch")

from torch import nn
from torch.utils._pytree import tree_map

from roideploy_export._detectors.adapters import FRAMEWORKS, Adapter, adapter_for, adapter_named
from roideploy_export._detectors.wrappers import explain_wrapper, unwrap
from roideploy_export._io.arrays import is_archive, read_example
from roideploy_export._io.text import some, split_at_colons
from roideploy_export._torch.flat import from_numpy
from roideploy_export._torch.model_spec import build_model, import_source, member_of
from roideploy_export._torch.random_weights import RandomNumbers
from roideploy_export._torch.request import Limits, Origin, Request


@dataclass
class OtherModule:
    """Any model that is not a whole detector."""

    model: nn.Module
    origin: Origin


Source = Adapter | OtherModule


def only_for_detectors(subject: str, model: nn.Module) -> ValueError:
    return ValueError(
        explain_wrapper(model)
        or f"{subject} only for an R-CNN of {', '.join(FRAMEWORKS)}, "
        f"and the model is a {type(model).__name__}"
    )


def source_of(model: nn.Module, config: Any, request: Request) -> Source:
    """For a model that is already built."""
    if kind := adapter_for(model):
        return kind(model, config, request)
    if request.limits != Limits():
        raise only_for_detectors("sizes, thresholds and counts are", model)
    if request.class_names or config is not None:
        raise only_for_detectors("class names and a config are", model)
    if request.norm_eps is not None:
        raise only_for_detectors("--norm-eps is", model)
    if request.input_mean or request.input_std or request.exif or request.samples:
        raise only_for_detectors("the options on photos are", model)
    if request.outputs or request.given_boxes or request.nms_across_classes:
        raise only_for_detectors("further outputs, given boxes and NMS across classes are", model)
    return OtherModule(model, Origin(type(model).__name__))


def _from_function(spec: str, request: Request, config: str | None) -> tuple[Source, Any]:
    """Also the example inputs that the function gives, or None."""
    name = os.path.basename(spec)
    if (checkpoint := request.checkpoint()) is None:
        with RandomNumbers() as drawn:
            model, inputs = build_model(spec)
        source = source_of(unwrap(model), config, request)
        if random := drawn.untrained_in(source.model):
            source.origin = request.origin(
                name, None, f", as {spec} loads none for {some(random, 1)}"
            )
        else:
            source.origin = Origin(name)
        return source, inputs
    model, inputs = build_model(spec)
    source, keys = source_of(unwrap(model), config, request), model.state_dict().keys()
    # A wrapper's checkpoint has all of it, and a detector's only that.
    is_whole = checkpoint.choice is None and checkpoint.coverage(keys) == len(keys)
    if isinstance(source, Adapter) and (source.model is model or not is_whole):
        source.load_weights(checkpoint)
    else:
        checkpoint.load(model)
    source.origin = request.origin(name, checkpoint)
    return source, inputs


def _import_all(sources: Sequence[str]) -> list[Callable[[Any], object]]:
    """Returns the functions that are named after a colon."""
    functions = []
    for source in sources:
        module, *names = split_at_colons(source)
        imported = import_source(module)
        if name := ":".join(names):
            functions.append(member_of(imported, module, name))
    return functions


def _expect_each_option_to_count(spec: str, request: Request, config: str | None) -> None:
    framework = spec.partition(":")[0]
    if request.weights_key is not None and not os.path.exists(request.weights or ""):
        raise ValueError("--weights-key chooses among the weights in a file: give --weights FILE")
    if request.weights is not None and request.random_weights:
        raise ValueError("give --weights or --random-weights, but not both")
    if request.norm_eps is not None and not os.path.exists(request.weights or ""):
        raise ValueError("--norm-eps is for the weights in a file: give --weights FILE")
    request.expect_no_setting_twice()
    if request.settings and framework not in FRAMEWORKS:
        raise ValueError(f"{spec} has no configuration that {request.settings[0]} could change")
    if request.config_functions and framework != "detectron2" and not config:
        raise ValueError("--import FILE:FUNCTION is only for a configuration of detectron2")
    if config and framework in FRAMEWORKS:
        raise ValueError(f"--config is only for file.py:name, and not for {spec}")


def load_source(
    spec: str, request: Request, imports: Sequence[str] = (), config: str | None = None
) -> tuple[Source, Any]:
    """From FRAMEWORK:NAME or file.py:name. Also the example inputs that it gives, or None."""
    framework, _, name = spec.partition(":")
    # This comes before a user's file imports the framework.
    kind = adapter_named(framework) if framework in FRAMEWORKS else None
    request = dataclasses.replace(request, config_functions=_import_all(imports))
    _expect_each_option_to_count(spec, request, config)
    source: Source
    source, inputs = (
        (kind.build(name, request), None) if kind else _from_function(spec, request, config)
    )
    if isinstance(source, Adapter):
        source.set_limits(request.limits)
    return source, inputs


def example_for(source: Source, own: Any, paths: Sequence[str]) -> Any:
    """The files that --example names take the place of the inputs that a function gives."""

    def read(path: str) -> Any:
        return tree_map(from_numpy, read_example(path))

    if isinstance(source, Adapter):
        return [read(path) if is_archive(path) else path for path in paths] or own
    has_arrays = own is not None or any(map(is_archive, paths))
    if not has_arrays and (advice := explain_wrapper(source.model)):
        raise ValueError(advice)
    if len(paths) > 1:
        raise ValueError("only a detector takes more than one --example")
    if not paths and own is None:
        raise ValueError(
            f"{source.origin.source} gives no example inputs: return (model, inputs) from it, "
            "or add --example FILE.npz"
        )
    return read(paths[0]) if paths else own
