"""Shows where a trace has fixed something that the model's code decides anew in each call."""

import ast
import collections
import contextlib
import functools
import linecache
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true
from torch.utils._pytree import tree_leaves

import roideploy

_TRUSTED = tuple(
    f"{Path(file).parent}{os.sep}"
    for file in (torch.__file__, roideploy.__file__, Path(__file__).parent)
)
_BRANCH = "a branch on a size or a value"
_NUMBER = "a size or a value that became a Python number"
_LOOP = "the size of a loop"
_ON_THE_WAY_TO_SPLIT = ("split", "handle_torch_function", "__torch_function__")
# How the TorchScript tracer's warnings start, and what each means.
_WARNINGS = {
    "Converting a tensor to a Python boolean": _BRANCH,
    "Converting a tensor to": _NUMBER,
    "Using len to get tensor shape": "a size that len() gave",
    "Iterating over a tensor": _LOOP,
}


class FixedLine(NamedTuple):
    filename: str
    line: int
    what: str

    def __str__(self) -> str:
        code = linecache.getline(self.filename, self.line).strip()
        return f"the trace fixes {self.what}, at {self.filename}:{self.line}: {code}"


def _is_guard(node: ast.AST) -> bool:
    """It can only stop the model, and never changes a result."""
    if isinstance(node, ast.If):
        return not node.orelse and all(isinstance(line, ast.Raise) for line in node.body)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("torch._assert", "torch._check", "_assert")
    return isinstance(node, ast.Assert)


def _only_unpacks(node: ast.AST) -> bool:
    """As in `x, y = points`, which fails for any other length, and so fixes nothing."""
    if not (isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)):
        return False
    return not any(
        isinstance(part, ast.Starred | ast.comprehension)
        or (isinstance(part, ast.Call) and isinstance(part.func, ast.Name))
        for part in ast.walk(node)
    )


def _parse(filename: str) -> list[Any]:
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(filename))))
    except SyntaxError:
        return []
    return [node for node in nodes if isinstance(node, ast.If | ast.Call | ast.Assert | ast.Assign)]


class _Notes:
    def __init__(self) -> None:
        self.lines: list[FixedLine] = []
        self._parse = functools.cache(_parse)

    def _around(self, filename: str, line: int) -> list[Any]:
        nodes = [] if filename.startswith(_TRUSTED) else self._parse(filename)
        return [node for node in nodes if node.lineno <= line <= node.end_lineno]

    def add(self, what: str, filename: str, line: int) -> None:
        if filename.startswith(_TRUSTED) or any(map(_is_guard, self._around(filename, line))):
            return
        if (fixed := FixedLine(filename, line, what)) not in self.lines:
            self.lines.append(fixed)

    def only_unpacks(self, filename: str, line: int) -> bool:
        return any(map(_only_unpacks, self._around(filename, line)))

    def calls_on_tensors(self, frame: FrameType, *functions: str) -> bool:
        """Whether that line gives one of these functions something that is made from a tensor."""
        names = [
            name.id
            for call in self._around(frame.f_code.co_filename, frame.f_lineno)
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(functions)
            for argument in call.args
            for name in ast.walk(argument)
            if isinstance(name, ast.Name)
        ]
        values = tree_leaves([frame.f_locals.get(name) for name in names])
        return any(isinstance(value, Tensor) for value in values)


def _frame_in(filename: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return frame


@contextlib.contextmanager
def noting_torchscript_branches() -> Iterator[list[FixedLine]]:
    """Yields a list, which gets each such line of code."""
    notes, show_others = _Notes(), warnings.showwarning

    def show(message: Any, category: Any, filename: str, line: int, *rest: Any) -> None:
        text = str(message)
        if not issubclass(category, torch.jit.TracerWarning):
            show_others(message, category, filename, line, *rest)
        elif what := next((w for start, w in _WARNINGS.items() if text.startswith(start)), None):
            if not (what == _LOOP and notes.only_unpacks(filename, line)):
                notes.add(what, filename, line)
        elif "registered as constants" in text:
            frame = _frame_in(filename)
            if frame and notes.calls_on_tensors(frame, "tensor", "Tensor"):
                notes.add("the values of a new tensor", filename, line)

    def index(tensor: Tensor) -> int:
        """The tracer says nothing of this one, and follows it only in a slice."""
        frame = sys._getframe(1)
        if torch.jit.is_tracing() and notes.calls_on_tensors(frame, "range"):
            notes.add(_LOOP, frame.f_code.co_filename, frame.f_lineno)
        return int(torch._C.TensorBase.__index__(tensor))

    def comparing(compare: Callable[..., bool]) -> Callable[..., bool]:
        """Nor does it say anything of these, which return a Python boolean."""

        def noted(*arguments: Any, **options: Any) -> bool:
            if torch.jit.is_tracing():
                frame = sys._getframe(1)
                notes.add(_BRANCH, frame.f_code.co_filename, frame.f_lineno)
            return compare(*arguments, **options)

        return noted

    with (
        warnings.catch_warnings(),
        mock.patch.object(Tensor, "__index__", index),
        mock.patch.multiple(
            torch, equal=comparing(torch.equal), allclose=comparing(torch.allclose)
        ),
    ):
        warnings.simplefilter("always", torch.jit.TracerWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield notes.lines


def _is_pytorchs(frame: FrameType) -> bool:
    """PyTorch 2.9 also repeats its own assumptions, in a function that it generates."""
    code = frame.f_code
    is_generated = (code.co_filename, code.co_name) == ("<string>", "_")
    return is_generated or code.co_filename.startswith(_TRUSTED)


def _is_known(value: Any) -> bool:
    """Whether it is the same for all sizes."""
    if isinstance(value, torch.SymBool):
        return statically_known_true(value) or statically_known_true(torch.sym_not(value))
    if isinstance(value, torch.SymFloat):
        return bool(value.node.expr.is_number)
    return is_concrete_int(value)


@contextlib.contextmanager
def noting_dynamo_branches() -> Iterator[list[FixedLine]]:
    """As that, for torch.export. It assumes the same outcome for all sizes, and ONNX drops that."""
    notes = _Notes()

    def noting(convert: Callable[[Any], Any], what: str) -> Callable[[Any], Any]:
        def noted(size: Any) -> Any:
            frame = sys._getframe(1)
            if not _is_pytorchs(frame) and not _is_known(size):
                notes.add(what, frame.f_code.co_filename, frame.f_lineno)
            return convert(size)

        return noted

    conversions = [
        (torch.SymBool, "__bool__", _BRANCH),
        (torch.SymInt, "__bool__", _BRANCH),
        (torch.SymInt, "__int__", _NUMBER),
        (torch.SymInt, "__index__", _NUMBER),
        (torch.SymFloat, "__bool__", _BRANCH),
        (torch.SymFloat, "__int__", _NUMBER),
        (torch.SymFloat, "__float__", _NUMBER),
    ]

    stock_split = Tensor.split

    def split(tensor: Tensor, split_size: Any, dim: int = 0) -> Any:
        """The number of pieces is fixed, and it is PyTorch's own code that decides it."""
        if type(split_size) is int and not _is_known(tensor.shape[dim]):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_name in _ON_THE_WAY_TO_SPLIT:
                frame = frame.f_back
            notes.add(_LOOP, frame.f_code.co_filename, frame.f_lineno)
        return stock_split(tensor, split_size, dim)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Tensor, "split", split))
        for owner, name, what in conversions:
            if convert := getattr(owner, name, None):  # PyTorch 2.9 has no SymFloat.__int__
                stack.enter_context(mock.patch.object(owner, name, noting(convert, what)))
        yield notes.lines


def branch_outcomes(module: nn.Module, tensors: Sequence[Tensor]) -> dict[FixedLine, list[bool]]:
    """The side that each branch on a size or a value takes in one run, each time it is met."""
    outcomes = collections.defaultdict(list)

    def decide(tensor: Tensor) -> bool:
        frame, outcome = sys._getframe(1), torch._C.TensorBase.__bool__(tensor)
        outcomes[FixedLine(frame.f_code.co_filename, frame.f_lineno, _BRANCH)].append(outcome)
        return outcome

    # In this tracer sizes are tensors too.
    with warnings.catch_warnings(), mock.patch.object(Tensor, "__bool__", decide):
        warnings.simplefilter("ignore")
        torch.jit.trace(module, tuple(tensors), check_trace=False)
    return outcomes
