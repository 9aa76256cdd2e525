"""Exports a PyTorch model, and proves the written file against it."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roideploy._core.extras import require

require("torch")

import onnx_ir as ir
import torch
from torch import nn

from roideploy._runtime.runner import SessionRunner
from roideploy._runtime.session import CPU
from roideploy_export._check.modules import check_module
from roideploy_export._check.tally import Tally
from roideploy_export._check.tensors import tolerance_for
from roideploy_export._detectors.adapters import FRAMEWORKS, Adapter, Limits, adapter_for
from roideploy_export._detectors.check import check_detector
from roideploy_export._detectors.check.cases import example_photos
from roideploy_export._detectors.export import trace_detector
from roideploy_export._detectors.wrappers import explain_wrapper, named_inside, unwrap
from roideploy_export._graph import nodes
from roideploy_export._graph.model_file import save_model
from roideploy_export._io import files
from roideploy_export._passes.end_to_end import EndToEndPass, expect_opset
from roideploy_export._passes.half import HalfPrecisionPass
from roideploy_export._passes.portable import PortablePass
from roideploy_export._torch.borrow import borrowed
from roideploy_export._torch.flat import Dynamic, Flat
from roideploy_export._torch.runner import ModuleRunner
from roideploy_export._torch.trace import EXPORTERS, has_torchscript, trace
from roideploy_export._torch.weights import expect_no_nan


@dataclass(frozen=True)
class Report:
    """What an export wrote."""

    nodes: dict[str, int]  # how many of each of roideploy's nodes, lowered or not
    difference: float | None  # the largest from PyTorch; None if nothing was compared
    inputs: dict[str, str]  # each one's type and shape
    outputs: dict[str, str]
    checked: dict[str, str] = field(default_factory=dict)  # how much of each output or stage


def _describe(values: Sequence[ir.Value]) -> dict[str, str]:
    def text(value: ir.Value) -> str:
        axes = ", ".join(
            str(axis if isinstance(axis, int) else axis.value or "?") for axis in value.shape or ()
        )
        return f"{value.dtype.numpy() if value.dtype else '?'} [{axes}]"

    return {str(value.name): text(value) for value in values}


def _expect_deployable(model: ir.Model) -> None:
    for node in nodes.all_nodes(model):
        if node.domain == nodes.DOMAIN and any(
            v and v.dtype == ir.DataType.DOUBLE for v in node.inputs
        ):
            raise ValueError(
                f"{node.op_type} gets float64, which only PyTorch runs: export in float32"
            )


# From the file and the tolerance to what was compared, and the largest difference.
Check = Callable[[Path, float], tuple[Tally, float | None]]


def _trace_module(
    model: nn.Module,
    args: Any,
    dynamic: Dynamic,
    output_names: Sequence[str] | None,
    exporter: str,
    opset: int,
) -> tuple[ir.Model, Check]:
    flat = Flat(model, args).eval()
    axes = flat.dynamic_axes(dynamic)
    original = ModuleRunner(flat)
    names = list(original(original.example))
    if output_names is not None and len(output_names) != len(names):
        raise ValueError(
            f"got {len(output_names)} output_names, but the model returns {len(names)} tensors"
        )
    graph = trace(flat, flat.example, axes, output_names or names, exporter, opset)

    def check(path: Path, tolerance: float) -> tuple[Tally, float | None]:
        exported = SessionRunner(path, [CPU])
        tally = check_module(original, exported, original.example, axes, tolerance)
        return tally, None if tally.is_empty else tally.largest

    return graph, check


def _trace_detector(
    adapter: Adapter,
    model: nn.Module,
    config: Any,
    args: Any,
    trim: bool,
    class_names: Sequence[str] | None,
    exporter: str,
    opset: int,
) -> tuple[ir.Model, Check]:
    if (dtype := next(model.parameters()).dtype) != torch.float32:
        raise ValueError(
            f"the detector is {dtype}: give it in float32, and ask for fp16 in the export"
        )
    config = adapter.configure(model, config, Limits())
    description = adapter.describe(model, config, class_names)
    examples = example_photos(args, description.settings.photo_channels, description.white)
    with adapter.patches():
        graph = trace_detector(description, exporter, opset, trim)
    reference = functools.partial(adapter.run_reference, model, config)
    return graph, functools.partial(check_detector, description, reference, examples)


def _expect_stock_logic(adapter: Adapter, model: nn.Module) -> None:
    if overrides := adapter.overrides(model):
        raise ValueError(
            f"the export would leave out {', and '.join(overrides)}: the file has its own version "
            "of that logic. If the detections do not depend on it, add --allow-overrides, "
            "or allow_overrides=True"
        )


def _usable_exporter(exporter: str, model: nn.Module) -> str:
    if exporter not in EXPORTERS:
        raise ValueError(f"exporter is {exporter!r}, but must be 'dynamo' or 'torchscript'")
    if exporter == "dynamo" and has_torchscript(model):
        message = "the model holds TorchScript, so the torchscript exporter is used"
        warnings.warn(message, stacklevel=1)
        return "torchscript"
    return exporter


def export(
    model: nn.Module,
    args: Any,
    path: files.StrPath,
    *,
    exporter: str = "dynamo",
    dynamic: Dynamic | None = None,
    fp16: bool = False,
    opset: int = nodes.OPSET,
    output_names: Sequence[str] | None = None,
    trim: bool = False,
    class_names: Sequence[str] | None = None,
    check: bool = True,
    tolerance: float | None = None,
    allow_overrides: bool = False,
    config: Any = None,
    end_to_end: bool = False,
    portable: bool = False,
) -> Report:
    """Writes `model` as an ONNX file in which each RoI operator is one of roideploy's nodes.

    `args` are example inputs: a tuple, or a dict by parameter name. `dynamic` names the axes that
    may vary, as in `{"rois": [0]}`. With `check`, the file is run in ONNX Runtime first, and is not
    written if an output differs from PyTorch's by more than `tolerance`, as a share of its size.
    With `portable`, standard nodes with the same values take the place of ours, so that the file
    needs no library. What has no such form is refused.

    An R-CNN of torchvision, detectron2 or mmdetection is exported whole, for `roideploy.Detector`,
    and its `args` are RGB images for the check, or None. The last two need their `config`, or its
    file, which says how photos are prepared. `trim` makes the heads skip the padding rows, which
    TensorRT cannot build. A detector is refused if a subclass or a hook replaces logic that the
    file does in its own way, unless `allow_overrides`. With `end_to_end`, its graph takes uint8
    photos of any size, and gives results in their pixels.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    if not (dynamic or output_names):
        model = unwrap(model)
    model = named_inside(model, dynamic or ())
    exporter, opset = _usable_exporter(exporter, model), int(opset)
    class_names = None if class_names is None else [str(name) for name in class_names]
    if check:
        require("onnxruntime")
        expect_no_nan(model)
    adapter = adapter_for(model)
    if adapter and not allow_overrides:
        _expect_stock_logic(adapter, model)
    if not adapter and (advice := explain_wrapper(model)):
        if args is None:
            raise ValueError(advice)
        warnings.warn(f"roideploy.Detector will not open this file: {advice}", stacklevel=1)
    if adapter and (dynamic or output_names):
        raise ValueError(
            "a detector's dynamic axes and output names are fixed, and cannot be given"
        )
    if not adapter and (trim or class_names or config is not None):
        raise ValueError(
            f"trim, class names and a config are only for an R-CNN of {', '.join(FRAMEWORKS)}, "
            f"and the model is a {type(model).__name__}"
        )
    if end_to_end and not adapter:
        raise ValueError(
            f"end to end is only for an R-CNN of {', '.join(FRAMEWORKS)}, "
            f"and the model is a {type(model).__name__}"
        )
    if end_to_end:
        expect_opset(opset)
    with files.staged(path) as draft, borrowed(model):
        if adapter:
            graph, compare = _trace_detector(
                adapter, model, config, args, trim, class_names, exporter, opset
            )
        else:
            graph, compare = _trace_module(
                model, args, dynamic or {}, output_names, exporter, opset
            )
        _expect_deployable(graph)
        if fp16:
            HalfPrecisionPass()(graph)
        if end_to_end:
            EndToEndPass()(graph)
        mapped = nodes.count_ours(graph)
        if portable:
            PortablePass()(graph)
        save_model(graph, draft)
        tolerance = tolerance_for(tolerance, nodes.has_halves(graph))
        tally, difference = compare(draft, tolerance) if check else (Tally(), None)
    return Report(
        mapped,
        difference,
        _describe(graph.graph.inputs),
        _describe(graph.graph.outputs),
        tally.summary(),
    )
