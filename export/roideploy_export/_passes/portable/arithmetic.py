"""Divides and rounds as the kernels do, on any runtime."""

import math

import onnx_ir as ir

from roideploy_export._graph.tensor import FLOAT, Tensor, where

Real = Tensor | float
_DOUBLE = ir.DataType.DOUBLE


def divide(dividend: Tensor, divisor: Real) -> Tensor:
    """In float32, OpenVINO multiplies by the reciprocal, and 21 / 7 comes out above 3."""
    if not isinstance(divisor, Tensor) and math.frexp(divisor)[0] == 0.5:  # a power of two
        return dividend * (1 / divisor)
    divisor = divisor.cast(_DOUBLE) if isinstance(divisor, Tensor) else divisor
    return (dividend.cast(_DOUBLE) / divisor).cast(FLOAT)


def round_half_away(values: Tensor) -> Tensor:
    """Halves go away from zero, unlike those of ONNX's Round."""
    size = abs(values)
    whole = size.floor()
    rounded = whole + (size - whole >= 0.5).cast(FLOAT)
    return where(values < 0, -rounded, rounded)
