"""Exports a PyTorch model, and proves the written file against it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roideploy._extras import require

require("torch")

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from roideploy._run import Runner
from roideploy_export import _compare, _files, _nodes
from roideploy_export._flat import Dynamic, Flat
from roideploy_export._half import to_half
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


def _array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _cases(
    flat: Flat, axes: Mapping[str, Mapping[int, str]]
) -> Iterator[tuple[str, Sequence[Tensor], dict[str, Tensor]]]:
    """The example, and then a larger one, which shows whether a size was baked into the graph."""
    yield "", flat.example, flat.named_outputs(flat.example)
    if not any(axes.values()):
        return
    grown = [
        tensor.repeat([2 if axis in free else 1 for axis in range(tensor.ndim)])
        for tensor, free in zip(flat.example, axes.values(), strict=True)
    ]
    try:
        expected = flat.named_outputs(grown)
    except Exception:
        return  # the model itself does not take these sizes
    yield " once the dynamic axes are doubled", grown, expected


def _check(path: Path, flat: Flat, cases: Sequence[Any], tolerance: float) -> float:
    runner = Runner(path, providers=["CPUExecutionProvider"])
    largest = 0.0
    for when, tensors, expected in cases:
        arrays = dict(zip(flat.input_names, map(_array, tensors), strict=True))
        try:
            found = runner(
                {name: arrays[name].astype(dtype) for name, dtype in runner.dtypes.items()}
            )
        except Exception as error:
            raise _compare.MismatchError(f"the exported model fails{when}: {error}") from None
        for (name, tensor), array in zip(expected.items(), found.values(), strict=True):
            difference = _compare.difference(name, _array(tensor), np.asarray(array), tolerance)
            if not difference.ok:
                raise _compare.MismatchError(
                    f"the exported model disagrees with PyTorch{when}: {difference}"
                )
            largest = max(largest, difference.largest)
    return largest


def _expect_deployable(model: ir.Model) -> None:
    for node in _nodes.all_nodes(model):
        if node.domain == _nodes.DOMAIN and any(
            v and v.dtype == ir.DataType.DOUBLE for v in node.inputs
        ):
            raise ValueError(
                f"{node.op_type} gets float64, which only PyTorch runs: export in float32"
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
    check: bool = True,
    tolerance: float | None = None,
) -> Report:
    """Writes `model` as an ONNX file in which each RoI operator is one of roideploy's nodes.

    `args` are example inputs: a tuple, or a dict by parameter name. `dynamic` names the axes that
    may vary, as in `{"rois": [0]}`. With `check`, the file is run in ONNX Runtime first, and is not
    written if an output is further from PyTorch's than `tolerance` times its greatest magnitude.
    """
    if exporter not in EXPORTERS:
        raise ValueError(f"exporter is {exporter!r}, but must be 'dynamo' or 'torchscript'")
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    if check:
        require("onnxruntime")
    with _files.staged(path) as draft, borrowed(model):
        flat = Flat(model, args).eval()
        axes = flat.dynamic_axes(dynamic or {})
        every = _cases(flat, axes)
        cases = [next(every), *(every if check else ())]
        names = list(cases[0][2])
        if output_names is not None and len(output_names) != len(names):
            raise ValueError(
                f"got {len(output_names)} output_names, but the model returns {len(names)} tensors"
            )
        graph = trace(flat, flat.example, axes, output_names or names, exporter, opset)
        _expect_deployable(graph)
        if fp16:
            to_half(graph)
        _files.save_model(graph, draft)
        if tolerance is None:
            half = fp16 or any(t.dtype in (torch.float16, torch.bfloat16) for t in flat.example)
            tolerance = _compare.HALF_TOLERANCE if half else _compare.TOLERANCE
        difference = _check(draft, flat, cases, tolerance) if check else None
    return Report(
        _nodes.count_ours(graph),
        difference,
        _describe(graph.graph.inputs),
        _describe(graph.graph.outputs),
    )
