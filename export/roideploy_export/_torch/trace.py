"""Runs one of torch.onnx's exporters."""

import contextlib
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn

from roideploy._core.native import DOMAIN, VERSION
from roideploy_export._check.tensors import Arrays
from roideploy_export._check.variations import Axes
from roideploy_export._io.files import temporary_folder
from roideploy_export._passes.boundaries import BoundaryPass
from roideploy_export._passes.tidy import TidyPass
from roideploy_export._torch.branches import (
    FixedLine,
    branch_outcomes,
    noting_dynamo_branches,
    noting_torchscript_branches,
)
from roideploy_export._torch.runner import to_tensor
from roideploy_export._torch.substitutes import Substitutes
from roideploy_export._torch.symbolics import symbolics

EXPORTERS = ("dynamo", "torchscript")
_FOLDING = "onnxscript.optimizer._constant_folding"  # which warns of each node that it leaves

Patches = Callable[[], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class Trace:
    model: ir.Model
    fixed_lines: Sequence[FixedLine]
    module: nn.Module
    example: dict[str, Tensor]
    patches: Patches

    def branches_that_turn(self, inputs: Iterable[Arrays]) -> set[FixedLine]:
        """Those where, each time that the example met them, some input takes the other side."""
        with self.patches(), symbolics(), torch.no_grad():
            first = branch_outcomes(self.module, [t.clone() for t in self.example.values()])
            unturned = {line: set(range(len(sides))) for line, sides in first.items()}
            for feeds in inputs:
                tensors = [to_tensor(feeds[name], t.device) for name, t in self.example.items()]
                try:
                    outcomes = branch_outcomes(self.module, tensors)
                except Exception:
                    continue  # the model itself does not take these, so they were not checked
                for line, sides in first.items():
                    pairs = enumerate(zip(sides, outcomes[line], strict=False))
                    unturned[line] -= {n for n, (one, other) in pairs if one != other}
        return {line for line, times in unturned.items() if not times}


class _Packed(nn.Module):
    """Takes the tensors as one argument, since PyTorch 2.9 cannot give free axes to `*tensors`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._modules.update(module._modules)  # so that the weights keep their names
        self._run = module.forward

    def forward(self, inputs: list[Tensor]) -> Any:
        with Substitutes():
            return self._run(*inputs)


def has_torchscript(model: nn.Module) -> bool:
    return any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())


@contextlib.contextmanager
def _naming_fixed_axes(names: Sequence[str]) -> Iterator[None]:
    """torch.export speaks of the inputs by their numbers."""
    try:
        yield
    except Exception as error:
        fixed = re.search(
            r"static shape of (\d+) for dimension inputs\[0]\[(\d+)]\.shape\[(\d+)]", str(error)
        )
        if not fixed:
            raise
        size, index, axis = map(int, fixed.groups())
        raise ValueError(
            f"axis {axis} of {names[index]} cannot be dynamic: the model's code fixes it at {size}"
        ) from None


@contextlib.contextmanager
def _blaming_torchscript(module: nn.Module) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not has_torchscript(module):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            "the model holds TorchScript that ONNX's exporter cannot follow, so export it as it "
            f"was before torch.jit.script: {cause}"
        ) from None


def _restore_lost_constants(graph: ir.Graph) -> None:
    """If a tensor is clamped twice, onnxscript gives both limits one name, and keeps only one."""
    used = dict.fromkeys(value for node in graph for value in node.inputs if value is not None)
    for number, value in enumerate(used):
        is_lost = value.producer() is None and graph.initializers.get(value.name or "") is not value
        if is_lost and value.const_value is not None:
            name = f"{value.name}_{number}"
            copy = ir.val(name, const_value=ir.tensor(value.const_value.numpy(), name=name))
            graph.register_initializer(copy)
            value.replace_all_uses_with(copy)


def _with_dynamo(
    module: nn.Module, tensors: list[Tensor], axes: Axes, table: Any, options: Any
) -> ir.Model:
    shapes = ([dict(free) or None for free in axes.values()],)
    program = torch.onnx.export(
        _Packed(module).eval(),
        (tensors,),
        dynamic_shapes=shapes if any(axes.values()) else None,
        custom_translation_table=table,
        verbose=False,
        **options,
    )
    assert program is not None
    model: ir.Model = program.model
    _restore_lost_constants(model.graph)
    return BoundaryPass()(model).model


def _with_torchscript(
    module: nn.Module, tensors: list[Tensor], axes: Axes, options: Any
) -> ir.Model:
    # When it fails, this exporter prints its whole graph from C++.
    with temporary_folder() as folder, mock.patch.object(torch._C, "_jit_onnx_log"):
        if has_torchscript(module):  # the exporter's own tracer cannot enter those
            module = torch.jit.trace(module, tuple(tensors), check_trace=False)
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            module,
            tuple(tensors),
            str(path),
            dynamo=False,
            dynamic_axes=axes,
            custom_opsets={DOMAIN: VERSION},
            **options,
        )
        model = ir.external_data.load_to_model(ir.load(path))
    BoundaryPass()(model)
    # What the dynamo exporter does by itself.
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    return model


def trace(
    module: nn.Module,
    example: Sequence[Tensor],
    axes: Axes,
    output_names: Sequence[str],
    exporter: str,
    opset: int,
    patches: Patches = contextlib.nullcontext,
) -> Trace:
    """`module` takes *tensors, and `axes` has an entry for each of them, in order."""
    tensors = [tensor.clone() for tensor in example]
    options = {
        "input_names": list(axes),
        "output_names": list(output_names),
        "opset_version": opset,
    }
    with (
        patches(),
        symbolics() as table,
        torch.no_grad(),
        warnings.catch_warnings(),
        _naming_fixed_axes(list(axes)),
        mock.patch.object(logging.getLogger(_FOLDING), "disabled", True),
    ):
        # These speak of PyTorch's own plans and internals, which the caller cannot act on.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        for start in ("# The axis name", "Constant folding", "no signature found"):
            warnings.filterwarnings("ignore", message=start)
        if exporter == "dynamo":
            with noting_dynamo_branches() as notes:
                model = _with_dynamo(module, tensors, axes, table, options)
        else:
            with noting_torchscript_branches() as notes, _blaming_torchscript(module):
                model = _with_torchscript(module, tensors, axes, options)
    if model.opset_imports.get("", opset) != opset:  # it gives up on converting, and only logs that
        raise ValueError(
            f"the {exporter} exporter cannot write this model in opset {opset}: "
            "try the torchscript one, or another opset"
        )
    named = dict(zip(axes, example, strict=True))
    return Trace(TidyPass()(model).model, notes, module, named, patches)
