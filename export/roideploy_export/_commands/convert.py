"""Replaces a file's RoI nodes with roideploy's or with standard ones, and checks the result."""

import os
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from roideploy_export._check.examples import read_examples
from roideploy_export._check.runs import (
    CannotRunError,
    Comparison,
    compare_and_time,
    open_to_compare,
)
from roideploy_export._check.synthetic_inputs import synthetic_inputs
from roideploy_export._check.tensors import Arrays, tolerance_for
from roideploy_export._graph.model_file import data_files, load_model, save_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._io.files import StrPath, expect_distinct_model, staged
from roideploy_export._io.photos import as_paths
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
        first = open_to_compare(names[0], names[0])
        if not examples:
            synthetic = synthetic_inputs(model)
            first.run(synthetic)
    except (ImportError, ValueError, CannotRunError) as error:
        listener.not_compared(error)
        return
    second = open_to_compare(names[1], draft)
    inputs = read_examples(model, examples) if examples else [(None, synthetic)]
    comparison = compare_and_time(
        first, second, inputs, tolerance_for(tolerance, has_halves(model))
    )
    listener.compared(comparison)
    comparison.expect_same()


def convert_file(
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

    def example() -> Arrays:
        return next(read_examples(model, examples))[1] if examples else synthetic_inputs(model)

    conversion, lowering = ConvertPass(None if portable else example), PortablePass()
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


@dataclass(frozen=True)
class ConvertReport:
    """What `convert` replaced, and whether it could compare the two files.

    Attributes:
        replaced: The number of nodes and pyramids that were replaced.
        left: For each RoI node that was left as it was, by its name, the reason.
        verified: Whether both files ran, and gave the same values.
    """

    replaced: int
    left: dict[str, str]
    verified: bool


@dataclass
class _Recorder:
    left: dict[str, str] = field(default_factory=dict)
    verified: bool = False

    def converted(self, changes: Sequence[Change]) -> None:
        self.left = {change.node: change.reason for change in changes if not change.became}

    def compared(self, comparison: Comparison) -> None:
        self.verified = not comparison.tally.is_empty

    def not_compared(self, reason: Exception) -> None:
        warnings.warn(f"not verified, since the original cannot run here: {reason}", stacklevel=1)


def convert(
    model: StrPath,
    output: StrPath,
    *,
    portable: bool = False,
    verify: bool = True,
    examples: StrPath | Sequence[StrPath] = (),
    tolerance: float | None = None,
) -> ConvertReport:
    """Replaces the RoI nodes of an ONNX file with roideploy's, like `roideploy convert`.

    Args:
        model: The ONNX file to read.
        output: The file to write. Nothing is written if the two disagree.
        portable: Whether standard ONNX nodes take the place of roideploy's, so that the file needs
            no library of ours. Converting such a file again brings our nodes back.
        verify: Whether both files are run, and their outputs compared.
        examples: The inputs for that: .npz files, photos, or folders of photos. The default is
            made-up inputs.
        tolerance: The difference allowed, as a share of a value's size. The default is 0.001, and
            0.02 in half precision.

    Returns:
        What was replaced, and whether it was verified.

    Raises:
        FileNotFoundError: The model or an example is missing.
        ValueError: The model or an example cannot be read, or a node has no portable form.
        RuntimeError: The two files disagree.

    Examples:
        >>> import roideploy_export
        >>> roideploy_export.convert("pool.onnx", "portable.onnx", portable=True)
        ConvertReport(replaced=1, left={}, verified=True)
    """
    recorder = _Recorder()
    replaced = convert_file(
        os.fspath(model),
        os.fspath(output),
        recorder,
        verify=verify,
        examples=as_paths(examples),
        tolerance=tolerance,
        portable=portable,
    )
    return ConvertReport(replaced, recorder.left, recorder.verified)
