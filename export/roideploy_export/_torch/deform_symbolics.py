"""Translates roideploy's and torchvision's deformable convolutions, for both exporters."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.onnx import symbolic_helper

import roideploy._torch.deform_conv  # noqa: F401  (which registers its operator)
from roideploy._core.convolution import Convolution
from roideploy._core.extras import require
from roideploy._core.native import DOMAIN
from roideploy_export._graph.convolution import Operands, Writer, describe_samples

Translation = Callable[..., Any]
# The operands, and the stride, the padding and the dilation.
_Call = tuple[Operands[Any], Sequence[Sequence[int]]]


def _our_call(constant: Callable[[Any], Any], arguments: Sequence[Any]) -> _Call:
    features, offsets, weight, bias, *pairs, mask = arguments
    return Operands(features, offsets, mask, weight, bias), [constant(pair) for pair in pairs]


def _torchvision_call(constant: Callable[[Any], Any], arguments: Sequence[Any]) -> _Call:
    features, weight, offsets, mask, bias, *sides, _groups, _offset_groups, use_mask = arguments
    pairs = [[constant(side) for side in sides[n : n + 2]] for n in (0, 2, 4)]
    return Operands(features, offsets, mask if constant(use_mask) else None, weight, bias), pairs


_CALLS = {DOMAIN: _our_call, "torchvision": _torchvision_call}


def _convolution(
    features: Sequence[Any], weight: Sequence[Any], pairs: Sequence[Sequence[int]]
) -> Convolution:
    if not all(isinstance(length, int) for length in (features[1], *weight)):
        raise ValueError(
            "a deformable convolution needs a fixed number of channels, and weights of a fixed "
            "shape. TorchScript can hide both, so export a scripted model as it was before"
        )
    stride, padding, dilation = pairs
    return Convolution(features[1], weight, stride, [*padding] * 2, dilation)


def dynamo(namespace: str, sampler: Translation) -> Translation:
    """`sampler` is the translation of DeformIm2Col."""
    opset = require("onnxscript").opset18
    writer = Writer[Any](
        lambda op, *inputs, **attributes: getattr(opset, op)(*inputs, **attributes),
        lambda *inputs, **attributes: describe_samples(sampler(*inputs, *attributes.values())),
        lambda values: opset.Constant(value=ir.tensor(values, ir.DataType.INT64)),
    )

    def translate(*arguments: Any) -> Any:
        operands, pairs = _CALLS[namespace](lambda value: value, arguments)
        convolution = _convolution(operands.features.shape, list(operands.weight.shape), pairs)
        return writer.convolution(convolution, operands)

    return translate


def _torchscript_constant(value: Any) -> Any:
    if symbolic_helper._is_packed_list(value):
        return [_torchscript_constant(item) for item in symbolic_helper._unpack_list(value)]
    return symbolic_helper._parse_arg(value, "t").tolist()


def _torchscript_writer(graph: Any, sampler: Translation) -> Writer[Any]:
    return Writer[Any](
        lambda op, *inputs, **attributes: graph.op(
            op, *inputs, **{f"{name}_i": value for name, value in attributes.items()}
        ),
        lambda *inputs, **attributes: sampler(graph, *inputs, *attributes.values()),
        lambda values: graph.op("Constant", value_t=torch.tensor(values)),
    )


def torchscript(namespace: str, sampler: Translation) -> Translation:
    def translate(graph: Any, *arguments: Any) -> Any:
        traced = dict(zip(arguments, graph.original_node.inputs(), strict=True))

        def shape(value: Any) -> list[int | None]:
            """The trace has the example's sizes, also where ONNX's inference has lost them."""
            inferred, seen = (
                symbolic_helper._get_tensor_sizes(v) or [None] * 4 for v in (value, traced[value])
            )
            return [known or other for known, other in zip(inferred, seen, strict=True)]

        given = [None if symbolic_helper._is_none(value) else value for value in arguments]
        operands, pairs = _CALLS[namespace](_torchscript_constant, given)
        # torchvision's zeros for no bias take their size from the weights, which would stay.
        if operands.bias is not None and traced[operands.bias].node().kind() == "aten::zeros":
            operands = dataclasses.replace(operands, bias=None)
        convolution = _convolution(shape(operands.features), shape(operands.weight), pairs)
        return _torchscript_writer(graph, sampler).convolution(convolution, operands)

    return translate
