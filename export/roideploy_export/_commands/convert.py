"""Replaces a file's RoI nodes with roideploy's or with standard ones, and checks the result."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from roideploy_export._check.examples import read_examples
from roideploy_export._check.runs import (
    CannotRunError,
    Comparison,
    compare_and_time,
    open_contestant,
)
from roideploy_export._check.synthetic_inputs import synthetic_inputs
from roideploy_export._check.tensors import tolerance_for
from roideploy_export._graph.model_file import data_files, load_model, save_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._io.files import expect_distinct_model, staged
from roideploy_export._io.provenance import note_later_step
from roideploy_export._passes.convert import PORTABLE, Change, ConvertPass
from roideploy_export._passes.portable import PortablePass


class Listener(Protocol):
    """Hears of each step as it ends, so also of those before a failure."""

    def converted(self, changes: Sequence[Change]) -> None: ...
    def compared(self, comparison: Comparison) -> None: ...
    def not_compared(self, reason: Exception) -> None: ...


def _expect_readable(model: ir.Model, examples: Sequence[str]) -> None:
    """Before any work, and even where nothing will be run. They may be too many to keep."""
    for _ in read_examples(model, examples):
        pass


def _verify(
    model: ir.Model,
    names: tuple[str, str],
    draft: Path,
    examples: Sequence[str],
    tolerance: float | None,
    listener: Listener,
) -> None:
    try:
        first = open_contestant(names[0], names[0])
        if not examples:
            synthetic = synthetic_inputs(model)
            first.run(synthetic)
    except (ImportError, ValueError, CannotRunError) as error:
        listener.not_compared(error)
        return
    second = open_contestant(names[1], draft)
    inputs = read_examples(model, examples) if examples else [(None, synthetic)]
    comparison = compare_and_time(
        first, second, inputs, tolerance_for(tolerance, has_halves(model))
    )
    listener.compared(comparison)
    comparison.expect_same()


def convert(
    source: str,
    output: str,
    listener: Listener,
    *,
    verify: bool,
    examples: Sequence[str],
    tolerance: float | None,
    portable: bool = False,
) -> int:
    """Returns how many nodes and pyramids were replaced."""
    model = load_model(source)
    data = data_files(model)
    expect_distinct_model(output, source, *examples, *data)
    _expect_readable(model, examples)
    conversion, lowering = ConvertPass(), PortablePass()
    modified = conversion(model).modified
    changes = conversion.changes
    if portable:
        try:
            modified |= lowering(model).modified
        except ValueError:  # the table says why a node that is refused was not converted
            listener.converted([change for change in changes if not change.became])
            raise
    lowered = [Change(name, op, PORTABLE) for name, op in lowering.lowered]
    listener.converted([*changes, *lowered])
    if modified:
        note_later_step(model.metadata_props, "convert --portable" if portable else "convert")
    with staged(output, made_from=[source, *data]) as draft:
        if modified or data:
            save_model(model, draft, external=bool(data))
        else:
            shutil.copyfile(source, draft)
        if modified and verify:
            _verify(model, (source, output), draft, examples, tolerance, listener)
    return len(lowered) if portable else sum(change.became is not None for change in changes)
