"""Finds the values that float16 cannot hold, or might not hold for another input."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy_export._graph.roles import LAYERS, is_class_product
from roideploy_export._passes.half.values import float_inputs, is_float

_GREATEST, _LEAST_NORMAL = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
_HEADROOM = 8  # the factor by which another input's values may be larger or smaller

# The inputs of each node that are factors of its result.
_FACTORS = {
    **dict.fromkeys((*LAYERS, "Einsum", "Mul", "Div"), (0, 1)),
    "BatchNormalization": (1, 4),
}
# Where any other node first makes a value small, it is a choice among others or a probability.
_SHRINKING = {*_FACTORS, "Pow", "Exp", "Reciprocal", "LayerNormalization", "InstanceNormalization"}


def _constant_sizes(value: ir.Value | None) -> Array:
    """Those that are finite and not zero. There are none if it is no float32 constant."""
    tensor = ir.convenience.get_const_tensor(value) if value and is_float(value) else None
    sizes = np.zeros(0) if tensor is None else np.abs(tensor.numpy())
    return np.asarray(sizes[np.isfinite(sizes) & (sizes > 0)])


def is_unfit_constant(value: ir.Value) -> bool:
    """Whether it would overflow, or is an epsilon that would vanish."""
    sizes = _constant_sizes(value)
    greatest = sizes.max(initial=0)
    return bool(greatest > _GREATEST or (sizes.size == 1 and greatest < _LEAST_NORMAL))


def has_vanishing_weights(node: ir.Node) -> bool:
    """A Gather may choose among weights, as for each detection's mask."""
    if is_class_product(node):
        node = node.predecessors()[0]
    places = (0,) if node.op_type == "Gather" else _FACTORS.get(node.op_type, ())
    factors = [value for n, value in enumerate(node.inputs) if n in places]
    return any(0 < _constant_sizes(value).max(initial=0) < _LEAST_NORMAL for value in factors)


def find_large(magnitudes: Mapping[ir.Value, float]) -> set[ir.Value]:
    return {value for value, size in magnitudes.items() if size * _HEADROOM > _GREATEST}


def find_vanishing(magnitudes: Mapping[ir.Value, float]) -> set[ir.Value]:
    """Those that are small throughout. `magnitudes` are in the order of the graph.

    The scores of a picture with nothing in it are small too, but nothing enlarges them again.
    """
    small = {value for value, size in magnitudes.items() if 0 < size < _LEAST_NORMAL * _HEADROOM}
    vanishing: set[ir.Value] = set()
    for value in magnitudes:
        if value not in small:
            continue
        if (producer := value.producer()) is None:
            vanishes = True
        elif small_inputs := small.intersection(float_inputs(producer)):
            vanishes = not vanishing.isdisjoint(small_inputs)
        else:
            vanishes = producer.op_type in _SHRINKING
        if vanishes:
            vanishing.add(value)
    return vanishing
