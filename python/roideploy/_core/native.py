"""The C API in Python's terms: the operator list, and operators that can be checked and run."""

import ctypes
import enum
import functools
import itertools
import math
import numbers
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from roideploy._core import abi, interrupts
from roideploy._core.libraries import library_path

DOMAIN = "roideploy"
VERSION = 1
# TensorRT's parser finds a node's plugin by these.
PLUGIN_ATTRIBUTES = {"plugin_namespace": DOMAIN, "plugin_version": str(VERSION)}

Value = int | float | str | Sequence[float]

Role = enum.IntEnum("Role", "FEATURES VALUES COORDINATES INDICES PIXELS QUANTIZED", start=0)
Arity = enum.IntEnum("Arity", "ONE OPTIONAL VARIADIC", start=0)
Kind = enum.IntEnum("Kind", "INT FLOAT STRING FLOATS", start=0)
Device = enum.IntEnum("Device", "CPU CUDA", start=0)


@dataclass(frozen=True)
class Input:
    name: str
    role: Role
    arity: Arity


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    default: Value | None  # None if it is required


@dataclass(frozen=True)
class Description:
    name: str
    inputs: tuple[Input, ...]
    parameters: tuple[Parameter, ...]
    output_role: Role
    has_backward: bool
    may_be_cut: bool  # a host may cut the -1s off the end of its output
    takes_maps: bool  # its features are [N,C,H,W]
    has_coordinate_gradients: bool

    def input_at(self, index: int) -> Input:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def has_gradient(self, index: int) -> bool:
        role = self.input_at(index).role
        if role == Role.COORDINATES:
            return self.has_coordinate_gradients
        return role in (Role.FEATURES, Role.VALUES)

    def features_index(self) -> int | None:
        """The input whose element type the others follow."""
        roles = [declared.role for declared in self.inputs]
        return roles.index(Role.FEATURES) if Role.FEATURES in roles else None


@dataclass(frozen=True)
class Info:
    version: str
    cpu_isa: str
    cpu_isas: list[str]
    cuda_architectures: list[str]
    cuda_release: int | None  # the major one, that built the kernels


@functools.cache
def library() -> ctypes.CDLL:
    return abi.load(library_path("roideploy"))


def call(function: Any, *arguments: Any) -> None:
    error = abi.Error()
    if status := function(*arguments, error):
        interrupts.raise_pending()
        kind = {1: ValueError, 2: MemoryError}.get(status, RuntimeError)
        raise kind(error.message.decode(errors="replace"))


def cpu_context(threads: abi.Threads) -> abi.Context:
    """`threads` must outlive it."""
    run = ctypes.cast(library().roideploy_threads_parallel_for, ctypes.c_void_p)
    return abi.Context(parallel_for=run, pool=ctypes.addressof(threads))


def info() -> Info:
    raw = abi.Info()
    call(library().roideploy_info, raw)
    isas, architectures = raw.cpu_isas.decode().split(), raw.cuda_architectures.decode().split()
    release = raw.cuda_release or None
    return Info(raw.version.decode(), raw.cpu_isa.decode(), isas, architectures, release)


def _input(raw: abi.Input) -> Input:
    return Input(raw.name.decode(), Role(raw.role), Arity(raw.arity))


def _parameter(raw: abi.Parameter) -> Parameter:
    given = raw.attribute
    kind = Kind(given.kind)
    defaults: dict[Kind, Value] = {
        Kind.INT: given.integer,
        Kind.FLOAT: given.number,
        Kind.STRING: (given.text or b"").decode(),
        Kind.FLOATS: (),
    }
    return Parameter(given.name.decode(), kind, None if raw.required else defaults[kind])


@functools.cache
def all_operators() -> dict[str, Description]:
    found = {}
    for pointer in itertools.takewhile(bool, map(library().roideploy_describe, itertools.count())):
        raw = pointer.contents
        found[raw.name.decode()] = Description(
            raw.name.decode(),
            tuple(map(_input, raw.inputs[: raw.input_count])),
            tuple(map(_parameter, raw.parameters[: raw.parameter_count])),
            Role(raw.output_role),
            bool(raw.has_backward),
            bool(raw.may_be_cut),
            bool(raw.takes_maps),
            bool(raw.has_coordinate_gradients),
        )
    return found


@functools.cache
def operators() -> dict[str, Description]:
    """Those that every host has. The others run only on a CPU, and only in ONNX files."""
    return {n: op for n, op in all_operators().items() if op.output_role != Role.QUANTIZED}


def _attribute(name: str, value: Value) -> abi.Attribute:
    key = name.encode()
    if isinstance(value, numbers.Integral):
        return abi.Attribute(key, Kind.INT, integer=max(-(2**63), min(int(value), 2**63 - 1)))
    if isinstance(value, str):
        return abi.Attribute(key, Kind.STRING, text=value.encode())
    if isinstance(value, Sequence):
        array = (ctypes.c_double * len(value))(*map(float, value))
        return abi.Attribute(key, Kind.FLOATS, numbers=array, count=len(value))
    return abi.Attribute(key, Kind.FLOAT, number=value)


def tensor(
    element: int, shape: Sequence[int], data: int = 0, strides: Sequence[int] | None = None
) -> abi.Tensor:
    """`element` is ONNX's number for the type, and an unknown axis is -1. Dense by default."""
    axes = tuple(shape[: abi.MAX_RANK])
    if strides is None:
        strides = [math.prod(axes[axis + 1 :]) for axis in range(len(axes))]
    return abi.Tensor(data, element, len(shape), axes, tuple(strides[: abi.MAX_RANK]))


def _array(tensors: Sequence[abi.Tensor]) -> Any:
    return (abi.Tensor * len(tensors))(*tensors)


class Operator:
    """An operator with checked attributes. Bad attributes and inputs raise ValueError."""

    def __init__(self, name: str, attributes: Mapping[str, Value]) -> None:
        self._kernels = library()
        self._handle = ctypes.c_void_p()
        given = [_attribute(key, value) for key, value in attributes.items()]
        array = (abi.Attribute * len(given))(*given)
        call(self._kernels.roideploy_create, name.encode(), array, len(given), self._handle)
        weakref.finalize(self, self._kernels.roideploy_destroy, self._handle).atexit = False
        self.description = all_operators()[name]
        rule = abi.Shape()
        self._kernels.roideploy_output_shape(self._handle, rule)
        # For each axis of the output: an input, its axes that are multiplied, and a divisor. Where
        # there are no axes, the last is the length.
        self.shape_rule = [
            (a.input, range(a.axis, a.axis + a.count), a.value) for a in rule.axes[: rule.rank]
        ]

    def output_shape(self, shapes: Sequence[Sequence[Any]]) -> list[Any]:
        """Works on symbolic axes too. An unknown one is None."""

        def length(source: int, axes: range, value: int) -> Any:
            if not axes:
                return value
            factors = [shapes[source][axis] for axis in axes]
            if any(factor is None for factor in factors):
                return None
            product = math.prod(factors[1:], start=factors[0])
            return product if value == 1 else product // value

        return [length(*rule) for rule in self.shape_rule]

    def infer(self, inputs: Sequence[abi.Tensor]) -> abi.Tensor:
        output = abi.Tensor()
        call(self._kernels.roideploy_infer, self._handle, _array(inputs), len(inputs), output)
        return output

    def variants(self) -> dict[int, str]:
        """The forward kernels that it can choose among on CUDA, by number."""
        names = (self._kernels.roideploy_variant_name(self._handle, n) for n in itertools.count(1))
        return {n: name.decode() for n, name in enumerate(itertools.takewhile(bool, names), 1)}

    def workspace(self, inputs: Sequence[abi.Tensor], preferred: bool = False) -> int:
        """The least that `forward` needs, or else that with which it is fastest on CUDA."""
        kernels, size = self._kernels, ctypes.c_size_t()
        ask = kernels.roideploy_preferred_workspace if preferred else kernels.roideploy_workspace
        call(ask, self._handle, _array(inputs), len(inputs), size)
        return size.value

    def forward(
        self,
        inputs: Sequence[abi.Tensor],
        output: abi.Tensor,
        context: abi.Context,
        variant: int = 0,
    ) -> None:
        forward = self._kernels.roideploy_forward_variant
        call(forward, self._handle, variant, _array(inputs), len(inputs), output, context)

    def backward(
        self,
        inputs: Sequence[abi.Tensor],
        output_gradient: abi.Tensor,
        gradients: Sequence[abi.Tensor],
        context: abi.Context,
    ) -> None:
        arguments = (_array(inputs), len(inputs), output_gradient, _array(gradients), context)
        call(self._kernels.roideploy_backward, self._handle, *arguments)


class PreparedForward:
    """A forward call with all but its addresses settled. Any number of threads may share it."""

    def __init__(
        self, operator: Operator, inputs: Sequence[abi.Tensor], preferred_workspace: bool
    ) -> None:
        output = operator.infer(inputs)
        self.output_type: int = output.type
        self.output_shape = tuple(output.shape[: output.rank])
        self.workspace = operator.workspace(inputs, preferred_workspace)
        self._operator = operator
        self._tensors = _array([*inputs, output])

    def run(self, addresses: Sequence[int], context: abi.Context) -> None:
        """`addresses` are those of the inputs, and then that of the output."""
        tensors = type(self._tensors).from_buffer_copy(self._tensors)
        for index, address in enumerate(addresses):
            tensors[index].data = address
        forward, count = self._operator._kernels.roideploy_forward, len(tensors) - 1
        call(forward, self._operator._handle, tensors, count, tensors[count], context)
