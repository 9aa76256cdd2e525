"""Exports a PyTorch model, and proves the written file against it."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roideploy._extras import require

require("torch")

import onnx_ir as ir
from torch import nn

from roideploy_export import _compare, _files, _nodes
from roideploy_export._flat import Dynamic, Flat
from roideploy_export._half import to_half
from roideploy_export._module_check import cases, check_module
from roideploy_export._trace import EXPORTERS, borrowed, trace


@dataclass(frozen=True)
class Report:
    """What an export wrote."""

    nodes: dict[str, int]  # how many of each of roideploy's nodes
    difference: float | None  # the largest between the file and PyTorch; None if not checked
    inputs: dict[str, str]  # each one's type and shape
    outputs: dict[str, str]


def _describe(values: Sequence[ir.Value]) -> dict[str, str]:
    def text(value: ir.Value) -> str:
        axes = ", ".join(
            str(axis if isinstance(axis, int) else axis.value or "?") for axis in value.shape or ()
        )
        return f"{value.dtype.numpy() if value.dtype else '?'} [{axes}]"

    return {str(value.name): text(value) for value in values}


def _expect_deployable(model: ir.Model) -> None:
    for node in _nodes.all_nodes(model):
        if node.domain == _nodes.DOMAIN and any(
            v and v.dtype == ir.DataType.DOUBLE for v in node.inputs
        ):
            raise ValueError(
                f"{node.op_type} gets float64, which only PyTorch runs: export in float32"
            )


Check = Callable[[Path, float], float]


def is_detector(model: nn.Module) -> bool:
    rcnn = sys.modules.get("torchvision.models.detection.generalized_rcnn")
    return rcnn is not None and isinstance(model, rcnn.GeneralizedRCNN)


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
    runs = cases(flat, axes)
    first = next(runs)
    names = list(first[2])
    if output_names is not None and len(output_names) != len(names):
        raise ValueError(
            f"got {len(output_names)} output_names, but the model returns {len(names)} tensors"
        )
    graph = trace(flat, flat.example, axes, output_names or names, exporter, opset)
    return graph, lambda path, tolerance: check_module(path, flat, [first, *runs], tolerance)


def _trace_detector(
    model: Any, args: Any, trim: bool, class_names: Sequence[str] | None, exporter: str, opset: int
) -> tuple[ir.Model, Check]:
    from roideploy_export._rcnn.check import check_detector, example_images
    from roideploy_export._rcnn.export import trace_detector

    images = example_images(args, len(model.transform.image_mean))
    return trace_detector(model, exporter, opset, trim, class_names), functools.partial(
        check_detector, model, images
    )


def export(
    model: nn.Module,
    args: Any,
    path: _files.StrPath,
    *,
    exporter: str = "dynamo",
    dynamic: Dynamic | None = None,
    fp16: bool = False,
    opset: int = _nodes.OPSET,
    output_names: Sequence[str] | None = None,
    trim: bool = False,
    class_names: Sequence[str] | None = None,
    check: bool = True,
    tolerance: float | None = None,
) -> Report:
    """Writes `model` as an ONNX file in which each RoI operator is one of roideploy's nodes.

    `args` are example inputs: a tuple, or a dict by parameter name. `dynamic` names the axes that
    may vary, as in `{"rois": [0]}`. With `check`, the file is run in ONNX Runtime first, and is not
    written if an output is further from PyTorch's than `tolerance` times its greatest magnitude.

    A torchvision R-CNN is exported whole, for `roideploy.Detector`, and its `args` are images for
    the check, or None. `trim` makes its heads skip the padding rows, which TensorRT cannot build.
    """
    if exporter not in EXPORTERS:
        raise ValueError(f"exporter is {exporter!r}, but must be 'dynamo' or 'torchscript'")
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    if check:
        require("onnxruntime")
    if is_detector(model) and (dynamic or output_names):
        raise ValueError(
            "a detector's dynamic axes and output names are fixed, and cannot be given"
        )
    if not is_detector(model) and (trim or class_names):
        raise ValueError(
            "trim and class names are only for torchvision's Faster, Mask and Keypoint R-CNN"
        )
    with _files.staged(path) as draft, borrowed(model):
        if is_detector(model):
            graph, compare = _trace_detector(model, args, trim, class_names, exporter, opset)
        else:
            graph, compare = _trace_module(
                model, args, dynamic or {}, output_names, exporter, opset
            )
        _expect_deployable(graph)
        if fp16:
            to_half(graph)
        _files.save_model(graph, draft)
        tolerance = _compare.tolerance_for(tolerance, _nodes.has_halves(graph))
        difference = compare(draft, tolerance) if check else None
    return Report(
        _nodes.count_ours(graph),
        difference,
        _describe(graph.graph.inputs),
        _describe(graph.graph.outputs),
    )
