"""Writes standard ONNX nodes from expressions, for any opset from 16 on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from roideploy_export._passes.portable.splice import detach

FLOAT, INT, BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL

_DOUBLE = ir.DataType.DOUBLE
_AXES_ARE_AN_INPUT_FROM = {"ReduceSum": 13, "ReduceMax": 18, "ReduceMin": 18}


class Term:
    """A value of the graph. Its operators add nodes, and numbers beside it take its type."""

    def __init__(self, builder: Builder, value: ir.Value, dtype: ir.DataType | None) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    def apply(self, op: str, *others: Operand, **attributes: Any) -> Term:
        """A node whose inputs and output all have this one's type."""
        inputs = [self, *map(self._like, others)]
        return self.builder.add(op, inputs, self.dtype, **attributes)

    def _like(self, other: Operand) -> Term:
        return other if isinstance(other, Term) else self.builder.constant(other, self.dtype)

    def _unless(self, neutral: int, op: str, other: Operand) -> Term:
        return self if other == neutral else self.apply(op, other)

    def __add__(self, other: Operand) -> Term:
        return self._unless(0, "Add", other)

    def __sub__(self, other: Operand) -> Term:
        return self._unless(0, "Sub", other)

    def __mul__(self, other: Operand) -> Term:
        return self._unless(1, "Mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Term:
        return self._like(other) - self

    def __truediv__(self, other: Operand) -> Term:
        """In float32, OpenVINO multiplies by the reciprocal, and 21 / 7 comes out above 3."""
        if not isinstance(other, Term) and math.frexp(other)[0] == 0.5:  # a power of two
            return self * (1 / other)
        divisor = other.cast(_DOUBLE) if isinstance(other, Term) else other
        return self.cast(_DOUBLE).apply("Div", divisor).cast(FLOAT)

    def __floordiv__(self, other: Operand) -> Term:
        """For integers that are not negative."""
        return self._unless(1, "Div", other)

    def __neg__(self) -> Term:
        return self.apply("Neg")

    def __abs__(self) -> Term:
        return self.apply("Abs")

    def __and__(self, other: Term) -> Term:
        return self.apply("And", other)

    def __or__(self, other: Term) -> Term:
        return self.apply("Or", other)

    def __invert__(self) -> Term:
        return self.apply("Not")

    def _compare(self, op: str, other: Operand) -> Term:
        return self.builder.add(op, [self, self._like(other)], BOOL)

    def __lt__(self, other: Operand) -> Term:
        return self._compare("Less", other)

    def __le__(self, other: Operand) -> Term:
        return self._compare("LessOrEqual", other)

    def __gt__(self, other: Operand) -> Term:
        return self._compare("Greater", other)

    def __ge__(self, other: Operand) -> Term:
        return self._compare("GreaterOrEqual", other)

    def equals(self, other: Operand) -> Term:
        return self._compare("Equal", other)

    def is_nan(self) -> Term:
        return self.builder.add("IsNaN", [self], BOOL)

    def is_finite(self) -> Term:
        return abs(self) < math.inf

    def choose(self, chosen: Operand, otherwise: Operand) -> Term:
        """`chosen` where this is true. Two numbers give float32."""
        dtype = next((v.dtype for v in (chosen, otherwise) if isinstance(v, Term)), FLOAT)
        inputs = [
            v if isinstance(v, Term) else self.builder.constant(v, dtype)
            for v in (chosen, otherwise)
        ]
        return self.builder.add("Where", [self, *inputs], dtype)

    def at_least(self, least: Operand) -> Term:
        return self.apply("Max", least)

    def at_most(self, most: Operand) -> Term:
        return self.apply("Min", most)

    def clip(self, least: Operand, most: Operand) -> Term:
        if isinstance(least, Term) or isinstance(most, Term):
            return self.at_least(least).at_most(most)
        return self.apply("Clip", least, most)

    def reciprocal(self) -> Term:
        return self.apply("Reciprocal")

    def floor(self) -> Term:
        return self.apply("Floor")

    def ceil(self) -> Term:
        return self.apply("Ceil")

    def round(self) -> Term:
        """Halves go away from zero, unlike those of ONNX's Round."""
        size = abs(self)
        whole = size.floor()
        rounded = whole + (size - whole >= 0.5).cast(FLOAT)
        return (self < 0).choose(-rounded, rounded)

    def cast(self, dtype: ir.DataType) -> Term:
        if dtype == self.dtype:
            return self
        return self.builder.add("Cast", [self], dtype, to=int(dtype))

    def cast_like(self, other: Term) -> Term:
        if other.dtype is None:
            return self.builder.add("CastLike", [self, other], None)
        return self.cast(other.dtype)

    def lengths(self, rank: int) -> list[Term]:
        """Of its first axes, each as a vector of one."""
        shape = self.builder.add("Shape", [self], INT)
        return [shape.take([axis]) for axis in range(rank)]

    def length(self) -> Term:
        return self.lengths(1)[0]

    def _with(self, op: str, *integers: Sequence[Length], **attributes: Any) -> Term:
        inputs = [self, *map(self.builder.integers, integers)]
        return self.builder.add(op, inputs, self.dtype, **attributes)

    def reshape(self, *shape: Length) -> Term:
        return self._with("Reshape", shape, allowzero=1)

    def flatten(self) -> Term:
        return self._with("Reshape", [-1])

    def scalar(self) -> Term:
        return self._with("Squeeze", [0])

    def unsqueeze(self, *axes: int) -> Term:
        return self._with("Unsqueeze", axes)

    def expand(self, *shape: Length) -> Term:
        return self._with("Expand", shape)

    def slice(self, start: Length, end: Length, axis: int = 0) -> Term:
        return self._with("Slice", [start], [end], [axis])

    def transpose(self, *order: int) -> Term:
        return self.apply("Transpose", perm=list(order))

    def take(self, indices: Term | int | list[int], axis: int = 0) -> Term:
        given = indices if isinstance(indices, Term) else self.builder.constant(indices, INT)
        return self.apply("Gather", given, axis=axis)

    def put(self, indices: Term, values: Term) -> Term:
        """A copy in which those rows, each named once, are `values`."""
        return self.apply("ScatterND", indices.unsqueeze(1), values)

    def columns(self, count: int) -> list[Term]:
        """Any other length of axis 1 is an error in the runtime."""
        inputs = [self, self.builder.integers([1] * count)]
        return self.builder.add_several("Split", inputs, [self.dtype] * count, axis=1)

    def reduce(self, kind: str, axis: int = 0, keep: bool = False) -> Term:
        op = f"Reduce{kind}"
        if self.builder.opset >= _AXES_ARE_AN_INPUT_FROM[op]:
            return self._with(op, [axis], keepdims=int(keep))
        return self.apply(op, axes=[axis], keepdims=int(keep))

    def running_sum(self) -> Term:
        return self.apply("CumSum", self.builder.constant(0, INT))

    def nonzero(self) -> Term:
        """The flat indices at which it is true."""
        return self.builder.add("NonZero", [self.flatten()], INT).flatten()

    def sort(self, falling: bool = False) -> tuple[Term, Term]:
        """A vector's values and indices. OpenVINO leaves equal ones in no set order."""
        inputs = [self, self.length()]
        types = [self.dtype, INT]
        values, order = self.builder.add_several(
            "TopK", inputs, types, axis=0, largest=int(falling)
        )
        return values, order

    def count_up(self) -> Term:
        """From a length to 0, 1, 2 and so on."""
        start, step = (self.builder.constant(n, INT) for n in (0, 1))
        return start.apply("Range", self.scalar(), step)


Operand = Term | float
Length = Term | int


def concat(parts: Sequence[Term], axis: int = 0) -> Term:
    return parts[0].apply("Concat", *parts[1:], axis=axis) if parts[1:] else parts[0]


class Builder:
    """Each name that it gives starts with `prefix`."""

    def __init__(self, opset: int, prefix: str) -> None:
        self.opset = opset
        self._nodes: list[ir.Node] = []
        self._names = (f"{prefix}/{n}" for n in itertools.count())
        self._constants: dict[Any, Term] = {}

    def add_several(
        self,
        op: str,
        inputs: Sequence[Term | None],
        types: Sequence[ir.DataType | None],
        **attributes: Any,
    ) -> list[Term]:
        outputs = [ir.Value(name=next(self._names)) for _ in types]
        values = [None if term is None else term.value for term in inputs]
        self._nodes.append(ir.node(op, values, attributes, outputs=outputs, name=outputs[0].name))
        return [Term(self, *pair) for pair in zip(outputs, types, strict=True)]

    def add(
        self, op: str, inputs: Sequence[Term], dtype: ir.DataType | None, **attributes: Any
    ) -> Term:
        return self.add_several(op, inputs, [dtype], **attributes)[0]

    def constant(self, values: ArrayLike, dtype: ir.DataType | None = FLOAT) -> Term:
        assert dtype is not None
        array = np.array(values, dtype.numpy())
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.add("Constant", [], dtype, value=ir.Tensor(array))
        return self._constants[key]

    def integers(self, parts: Sequence[Length]) -> Term:
        known = [part for part in parts if isinstance(part, int)]
        if len(known) == len(parts):
            return self.constant(known, INT)
        return concat([p if isinstance(p, Term) else self.constant([p], INT) for p in parts])

    def needed_for(self, results: Sequence[Term]) -> list[ir.Node]:
        """The nodes in order, not yet in a graph. Those that nothing uses are dropped."""
        wanted, needed = {term.value for term in results}, []
        for node in reversed(self._nodes):
            if any(value.uses() or value in wanted for value in node.outputs):
                needed.append(node)
            else:
                detach(node)
        return needed[::-1]

    def _subgraph(
        self, types: Sequence[ir.DataType | None], body: Callable[..., Sequence[Term]]
    ) -> tuple[ir.Graph, list[ir.DataType | None]]:
        outer = self._nodes, self._constants
        self._nodes, self._constants = [], {}
        inputs = [Term(self, ir.val(next(self._names), dtype), dtype) for dtype in types]
        outputs = body(*inputs)
        for term in outputs:
            assert term.dtype is not None
            term.value.dtype = term.dtype
        graph = ir.Graph(
            [term.value for term in inputs],
            [term.value for term in outputs],
            nodes=self.needed_for(outputs),
            name=next(self._names),
        )
        self._nodes, self._constants = outer
        return graph, [term.dtype for term in outputs]

    def repeat(self, state: Sequence[Term], step: Callable[..., Sequence[Term]]) -> list[Term]:
        """`step` runs once or more. From a state, it gives whether to go on and the next state."""
        types = [term.dtype for term in state]
        body, _ = self._subgraph([INT, BOOL, *types], lambda _n, _go, *given: step(*given))
        body.inputs[0].shape = body.inputs[1].shape = ir.Shape([])
        return self.add_several("Loop", [None, self.constant(True, BOOL), *state], types, body=body)

    def branch(self, test: Term, then: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
        first, types = self._subgraph([], lambda: [then()])
        second, _ = self._subgraph([], lambda: [otherwise()])
        return self.add("If", [test], types[0], then_branch=first, else_branch=second)
