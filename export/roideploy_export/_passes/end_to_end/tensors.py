"""Writes standard ONNX nodes as array expressions.

Only what ONNX Runtime, TensorRT and OpenVINO all compute alike is here. So there is no float64,
integers stay below 2**31, and whatever must be exact does not rest on a division of floats.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

FLOAT, INT, BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL
FIRST_OPSET = 13

_LONG_DIVISION_BITS = 8


class Writer:
    """Collects nodes, in order and not yet in a graph, under names that start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[ir.Node] = []
        self._prefix = prefix
        self._constants: dict[tuple[Any, ...], Tensor] = {}

    def add(self, op: str, inputs: Sequence[Tensor], outputs: int = 1, **given: Any) -> ir.Node:
        values = [tensor.value for tensor in inputs]
        return self.append(ir.node(op, values, given, num_outputs=outputs))

    def append(self, node: ir.Node) -> ir.Node:
        node.name = f"{self._prefix}{node.op_type}_{len(self.nodes)}"
        for n, value in enumerate(node.outputs):
            value.name = f"{node.name}_{n}"
        self.nodes.append(node)
        return node

    def read(self, value: ir.Value, dtype: ir.DataType) -> Tensor:
        """A value of the graph, in that type."""
        return Tensor(self, value, value.dtype or ir.DataType.UNDEFINED).cast(dtype)

    def tensor(self, given: Operand, dtype: ir.DataType = INT) -> Tensor:
        """Numbers become a constant of that type."""
        if isinstance(given, Tensor):
            return given
        array = np.asarray(given, dtype.numpy())
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            node = self.add("Constant", [], value=ir.tensor(array))
            self._constants[key] = Tensor(self, node.outputs[0], dtype)
        return self._constants[key]


def _binary(
    op: str, is_reflected: bool = False, dtype: ir.DataType | None = None
) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        first, second = self, self.writer.tensor(other, self.dtype)
        if is_reflected:
            first, second = second, first
        return first.apply(op, second, dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    writer: Writer
    value: ir.Value
    dtype: ir.DataType

    __array_ufunc__ = None  # so that an array on the left leaves the operator to this class

    __add__, __radd__ = _binary("Add"), _binary("Add", is_reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", is_reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", is_reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", is_reflected=True)
    __matmul__, __and__, __or__ = _binary("MatMul"), _binary("And"), _binary("Or")
    __lt__, __le__ = _binary("Less", dtype=BOOL), _binary("LessOrEqual", dtype=BOOL)
    __gt__, __ge__ = _binary("Greater", dtype=BOOL), _binary("GreaterOrEqual", dtype=BOOL)
    equals, at_least, at_most = _binary("Equal", dtype=BOOL), _binary("Max"), _binary("Min")

    def apply(
        self, op: str, *others: Operand, dtype: ir.DataType | None = None, **attributes: Any
    ) -> Tensor:
        """The node that has this as its first input. Plain numbers among the others are int64."""
        node = self.writer.add(op, [self, *map(self.writer.tensor, others)], **attributes)
        return Tensor(self.writer, node.outputs[0], dtype or self.dtype)

    def __neg__(self) -> Tensor:
        return 0 - self

    def __abs__(self) -> Tensor:
        return self.apply("Abs")

    def __divmod__(self, divisor: Operand) -> tuple[Tensor, Tensor]:
        """Of integers from 0 on. OpenVINO divides them as floats, so the quotient is corrected."""
        rough = self / divisor
        quotient = rough + (self - rough * divisor + divisor) / divisor - 1
        return quotient, self - quotient * divisor

    def __floordiv__(self, divisor: Operand) -> Tensor:
        return divmod(self, divisor)[0]

    def cast(self, dtype: ir.DataType) -> Tensor:
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=int(dtype))

    def floor(self) -> Tensor:
        return self.apply("Floor")

    def ceil(self) -> Tensor:
        return self.apply("Ceil")

    def round(self) -> Tensor:
        """A half goes to the even neighbour."""
        return self.apply("Round")

    def clip(self, least: Operand, greatest: Operand) -> Tensor:
        return self.at_least(least).at_most(greatest)

    def sum(self, *axes: int) -> Tensor:
        return self.apply("ReduceSum", axes, keepdims=0)

    def reshape(self, *lengths: Operand) -> Tensor:
        """0 keeps an axis's length. A tensor holds one length or several."""
        if any(isinstance(length, Tensor) for length in lengths):
            return self.apply("Reshape", join(*lengths))
        return self.apply("Reshape", np.array(lengths))

    def transpose(self, *order: int) -> Tensor:
        return self.apply("Transpose", perm=order)

    def new_axes(self, *axes: int) -> Tensor:
        return self.apply("Unsqueeze", axes)

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        return self.apply("Gather", indices, axis=axis)

    def take_along(self, indices: Tensor, axis: int) -> Tensor:
        return self.apply("GatherElements", indices, axis=axis)

    def part(self, start: int, stop: int | Tensor, axis: int = -1) -> Tensor:
        return self.apply("Slice", [start], stop if isinstance(stop, Tensor) else [stop], [axis])

    def shape(self) -> Tensor:
        return self.apply("Shape", dtype=INT)

    def top(self, count: int) -> tuple[Tensor, Tensor]:
        """The greatest along the last axis, and their indices."""
        values, indices = self.writer.add("TopK", [self, self.writer.tensor([count])], 2).outputs
        return Tensor(self.writer, values, self.dtype), Tensor(self.writer, indices, INT)

    def named(self, name: str, shape: Sequence[int | str] | None = None) -> Tensor:
        result = self.apply("Identity")
        result.value.name, result.value.dtype = name, self.dtype
        result.value.shape = None if shape is None else ir.Shape(shape)
        return result


Operand = Tensor | ArrayLike


def where(condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    """Two plain numbers are int64."""
    dtype = next((side.dtype for side in (chosen, other) if isinstance(side, Tensor)), INT)
    sides = (condition.writer.tensor(side, dtype) for side in (chosen, other))
    return condition.apply("Where", *sides, dtype=dtype)


def join(*parts: Operand, axis: int = -1) -> Tensor:
    """A plain number is a part of the shape [1]."""
    known = next(part for part in parts if isinstance(part, Tensor))
    first, *rest = (
        part if isinstance(part, Tensor) else known.writer.tensor(np.ravel(part), known.dtype)
        for part in parts
    )
    return first.apply("Concat", *rest, axis=axis)


def count_to(length: Tensor) -> Tensor:
    """0, 1 and so on, from a length of the shape [1]."""
    return length.writer.tensor(0).apply("Range", length.take(0), 1)


def fixed_point(dividend: Tensor, divisor: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """divmod(dividend << bits, divisor) for a dividend up to the divisor, with no overflow."""
    quotient, rest = dividend.writer.tensor(0), dividend
    for done in range(0, bits, _LONG_DIVISION_BITS):
        base = 1 << min(bits - done, _LONG_DIVISION_BITS)
        digit, rest = divmod(rest * base, divisor)
        quotient = quotient * base + digit
    return quotient, rest
