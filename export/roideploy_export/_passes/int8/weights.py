"""Rounds the layers' weights so that their errors cancel, and so that no CPU saturates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy_export._graph.nodes import remove_if_unused
from roideploy_export._graph.rewrite import add_constant

_GREATEST = 127
_GREATEST_BIAS = 2**29  # in int32, with room for its correction and for the sum


class Scales(NamedTuple):
    axis: int  # of the output channels
    values: Array


def _output_axis(layer: ir.Node) -> int:
    is_transposed = bool(layer.attributes.get_int("transB"))
    return 0 if layer.op_type == "Conv" or is_transposed else 1


def _scales(kernels: Array) -> Array:
    """For [outputs,inputs,taps].

    An x86 CPU without VNNI adds each two neighbouring products in 16 bits. The usual remedy is
    weights of seven bits, but it is enough that the sum of two neighbours fits eight.
    """
    in_order = kernels.transpose(0, 2, 1).reshape(len(kernels), -1)
    pairs = np.abs(in_order[:, 1:] + in_order[:, :-1]).max(1, initial=0)
    greatest = np.maximum(np.abs(in_order).max(1), pairs)
    return np.where(greatest > 0, greatest / _GREATEST, 1).astype(np.float32)


def _rounded(steps: Array) -> Array:
    """A kernel's taps read nearly equal values, so it is their sum that goes to the nearest."""
    if steps.shape[2] == 1:
        return steps.round()
    below = np.floor(steps)
    ranks = (below - steps).argsort(2).argsort(2)
    return np.asarray(below + (ranks < (steps - below).sum(2, keepdims=True).round()))


def _bias_place(layer: ir.Node) -> tuple[ir.Node, int] | None:
    """The node and the input at which a constant is added to each output channel."""
    if layer.op_type == "MatMul":
        uses = list(layer.outputs[0].uses())
        is_added = len(uses) == 1 and uses[0].node.op_type == "Add"
        return (uses[0].node, 1 - uses[0].idx) if is_added else None
    factors = (layer.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
    is_plain = set(factors) == {1} and not layer.attributes.get_int("transA", 0)
    return (layer, 2) if is_plain and layer.op_type != "ConvTranspose" else None


def _least_scales(layer: ir.Node, input_step: float) -> Array:
    """A bias is counted in the input's steps times the weights', and a dead channel's are tiny."""
    bias = layer.inputs[2] if len(layer.inputs) > 2 else None
    if bias is None or bias.const_value is None or bias.const_value.numpy().ndim != 1:
        return np.zeros(1, np.float32)
    return np.asarray(np.abs(bias.const_value.numpy()) / (input_step * _GREATEST_BIAS))


def _correct_bias(layer: ir.Node, errors: Array, means: Array) -> None:
    """By what the weights' errors [outputs,inputs] add to the mean of each output."""
    if (place := _bias_place(layer)) is None:
        return
    node, index = place
    groups = layer.attributes.get_int("group", 1)
    shifts = errors.reshape(groups, -1, errors.shape[1]) @ means.reshape(groups, -1, 1)
    node.resize_inputs(max(len(node.inputs), index + 1))
    bias = node.inputs[index]
    if bias is None or bias.const_value is not None:
        old = bias.const_value.numpy() if bias and bias.const_value is not None else 0
        corrected = (old - shifts.ravel()).astype(np.float32)
        node.replace_input_with(index, add_constant(node, corrected, "bias"))
        if bias:
            remove_if_unused(bias)


def round_weights(
    input_steps: Mapping[ir.Node, float], means: Mapping[ir.Node, Array]
) -> dict[str, Scales]:
    """They stay float32, as whole multiples of the scales that it returns, by the weights' names.

    `input_steps` has the scale of each layer's input, and `means` those of its input channels.
    """
    sharing: dict[tuple[ir.Value | None, int], list[ir.Node]] = {}
    for layer in input_steps:
        sharing.setdefault((layer.inputs[1], _output_axis(layer)), []).append(layer)
    scales = {}
    for (given, axis), layers in sharing.items():
        assert given
        assert given.const_value is not None
        first, weights = layers[0], given.const_value.numpy().swapaxes(0, axis)
        inputs = weights.shape[1] if first.op_type == "Conv" else weights[0].size
        kernels = weights.reshape(len(weights), inputs, -1)
        steps = _scales(kernels)
        for layer in layers:
            steps = np.maximum(steps, _least_scales(layer, input_steps[layer]), dtype=np.float32)
        by_output = steps[:, None, None]
        rounded = _rounded((kernels / by_output).clip(-_GREATEST, _GREATEST)) * by_output
        value = add_constant(first, rounded.reshape(weights.shape).swapaxes(0, axis), "weight")
        scales[str(value.name)] = Scales(axis, steps)
        for layer in layers:
            layer.replace_input_with(1, value)
            if layer in means:
                _correct_bias(layer, (rounded - kernels).sum(2), means[layer])
        remove_if_unused(given)
    return scales
