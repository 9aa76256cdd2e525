"""Registers each operator of the list as `torch.ops.roideploy.<node name>`.

Its arguments are the node's inputs and then all its attributes, in the order of the description.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from roideploy._core import native
from roideploy._core.native import Arity, Description, Kind, Operator
from roideploy._torch import kernels

_INPUT_TYPES = {Arity.ONE: "Tensor", Arity.OPTIONAL: "Tensor?", Arity.VARIADIC: "Tensor[]"}
_ATTRIBUTE_TYPES = {
    Kind.INT: "int",
    Kind.FLOAT: "float",
    Kind.STRING: "str",
    Kind.FLOATS: "float[]",
}


def split_arguments(description: Description, arguments: Sequence[Any]) -> tuple[list[Any], Any]:
    """A flat list of the node's inputs, and the values of its attributes."""
    count = len(description.inputs)
    *inputs, last = arguments[:count]
    if description.inputs[-1].arity == Arity.VARIADIC:
        inputs += last
    elif last is not None:
        inputs.append(last)
    return inputs, arguments[count:]


@functools.lru_cache(maxsize=256)
def _cached_operator(name: str, values: tuple[Any, ...]) -> Operator:
    names = (parameter.name for parameter in native.operators()[name].parameters)
    return Operator(name, dict(zip(names, values, strict=True)))


def _operator(description: Description, values: Sequence[Any]) -> Operator:
    hashable = tuple(tuple(value) if isinstance(value, list) else value for value in values)
    return _cached_operator(description.name, hashable)


def _signature(tensors: Sequence[str], description: Description) -> str:
    attributes = [f"{_ATTRIBUTE_TYPES[p.kind]} {p.name}" for p in description.parameters]
    return f"({', '.join([*tensors, *attributes])})"


def _output_of_unknown_length(operator: Operator, inputs: Sequence[Tensor]) -> Tensor:
    """A traced graph may run on a host that cuts this output, so its length is a new symbol."""
    output = kernels.empty_output(operator, inputs)
    if not isinstance(output, FakeTensor) or output.fake_mode.shape_env is None:
        return output
    return output.new_empty(torch.library.get_ctx().new_dynamic_size())


def _register_forward(description: Description) -> None:
    name = f"{native.DOMAIN}::{description.name}"
    inputs = [f"{_INPUT_TYPES[given.arity]} {given.name}" for given in description.inputs]
    torch.library.define(name, f"{_signature(inputs, description)} -> Tensor")

    count = len(description.inputs)
    is_flat = description.inputs[-1].arity == Arity.ONE and all(
        parameter.kind != Kind.FLOATS for parameter in description.parameters
    )

    def run(kernel: Any, *arguments: Any) -> Any:
        if is_flat:  # with no list to take apart, which would be a tenth of a small call
            return kernel(_cached_operator(description.name, arguments[count:]), arguments[:count])
        tensors, values = split_arguments(description, arguments)
        return kernel(_operator(description, values), tensors)

    torch.library.impl(name, ("cpu", "cuda"), functools.partial(run, kernels.forward))
    fake = _output_of_unknown_length if description.may_be_cut else kernels.empty_output
    torch.library.register_fake(name, lambda *a: run(fake, *a))


def _register_backward(description: Description) -> None:
    name = f"{native.DOMAIN}::_{description.name}_backward"
    tensors = ["Tensor gradient", "Tensor[] inputs", "bool[] wanted"]
    torch.library.define(name, f"{_signature(tensors, description)} -> Tensor[]")

    def run(gradient: Tensor, inputs: list[Tensor], wanted: list[bool], *values: Any) -> Any:
        return kernels.backward(_operator(description, values), gradient, inputs, wanted)

    def fake(_gradient: Tensor, inputs: list[Tensor], wanted: list[bool], *_values: Any) -> Any:
        return [torch.empty_like(t) for t, flag in zip(inputs, wanted, strict=True) if flag]

    def refuse(*_arguments: Any) -> None:
        raise NotImplementedError(f"{description.name} has no second derivative")

    torch.library.impl(name, ("cpu", "cuda"), run)
    torch.library.register_fake(name, fake)
    torch.library.register_autograd(name, refuse)


def _register_autograd(description: Description) -> None:
    kernel = getattr(torch.ops.roideploy, f"_{description.name}_backward")

    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        tensors, ctx.values = split_arguments(description, inputs)
        ctx.save_for_backward(*tensors)
        ctx.wanted = [
            tensor.requires_grad and description.has_gradient(index)
            for index, tensor in enumerate(tensors)
        ]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        found = iter(kernel(gradient, list(ctx.saved_tensors), ctx.wanted, *ctx.values))
        flat = [next(found) if flag else None for flag in ctx.wanted]
        fixed = len(description.inputs) - 1
        last: Any = flat[fixed:]
        if description.inputs[-1].arity != Arity.VARIADIC:
            last = last[0] if last else None  # an optional input may have been left out
        # Autograd takes an empty list of floats for a list of tensors.
        return (*flat[:fixed], last, *([] if value == [] else None for value in ctx.values))

    name = f"{native.DOMAIN}::{description.name}"
    torch.library.register_autograd(name, backward, setup_context=setup_context)


def _refuse_backward(description: Description) -> None:
    """Left to itself, PyTorch would only warn, and train on without these gradients."""

    def backward(*_arguments: Any) -> None:
        raise NotImplementedError(f"{description.name} has no backward pass")

    torch.library.register_autograd(f"{native.DOMAIN}::{description.name}", backward)


for _description in native.operators().values():
    _register_forward(_description)
    if _description.has_backward:
        _register_backward(_description)
        _register_autograd(_description)
    elif _description.output_role != native.Role.INDICES:
        _refuse_backward(_description)

OPS = torch.ops.roideploy
