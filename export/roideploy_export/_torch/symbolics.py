"""Maps roideploy's and torchvision's operators to our nodes, in both of torch.onnx's exporters."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from roideploy._core.extras import is_installed, require

require("torch")

import onnx
import onnx_ir as ir
import torch
from torch.onnx import symbolic_helper
from torch.onnx._internal.torchscript_exporter.registration import registry

from roideploy._core import abi, native
from roideploy._core.native import DOMAIN, VERSION, Arity, Description, Kind, Role
from roideploy._torch.library import split_arguments
from roideploy_export._graph.convolution import SAMPLER
from roideploy_export._graph.nodes import ATTRIBUTE_TYPES, complete_attributes
from roideploy_export._torch import deform_symbolics
from roideploy_export._torch.deform_symbolics import Translation
from roideploy_export._torch.layers import roi_layers

_SIZE = ("spatial_scale", "output_height", "output_width")
# The node for each of torchvision's operators, and the attributes that its arguments stand for.
_TORCHVISION = {
    "roi_align": ("RoIAlign", (*_SIZE, "sampling_ratio", "aligned")),
    "roi_pool": ("RoIPool", _SIZE),
    "ps_roi_align": ("PSRoIAlign", (*_SIZE, "sampling_ratio")),
    "ps_roi_pool": ("PSRoIPool", _SIZE),
}
_FIRST_OPSET = 9
_ANY_SHAPE = [None] * abi.MAX_RANK


@dataclass(frozen=True)
class _Mapping:
    namespace: str
    name: str
    node: Description
    attributes: Sequence[str]

    @property
    def overload(self) -> Any:
        return getattr(getattr(torch.ops, self.namespace), self.name).default

    @property
    def has_second_output(self) -> bool:
        """torchvision's helps only its backward pass, and its functions drop it."""
        return len(self.overload._schema.returns) > 1

    def written(self, values: Sequence[Any]) -> list[tuple[str, Kind, Any]]:
        given = dict(zip(self.attributes, values, strict=True))
        if "sampling_ratio" in given:
            given["sampling_ratio"] = max(given["sampling_ratio"], 0)
        return complete_attributes(self.node.name, given)

    def is_boxes(self, index: int) -> bool:
        return self.node.input_at(index).role == Role.COORDINATES


def _mappings(torchvision: bool) -> Iterator[_Mapping]:
    operators = native.operators()
    for name, node in operators.items():
        yield _Mapping(DOMAIN, name, node, [parameter.name for parameter in node.parameters])
    if torchvision:
        for name, (op, attributes) in _TORCHVISION.items():
            yield _Mapping("torchvision", name, operators[op], attributes)


def _dynamo(mapping: _Mapping) -> Callable[..., Any]:
    onnxscript = require("onnxscript")
    standard, schema = onnxscript.opset18, onnx.defs.OpSchema

    def translate(*arguments: Any) -> Any:
        inputs, values = split_arguments(mapping.node, arguments)
        inputs = [
            standard.Cast(value, to=ir.DataType.FLOAT)
            if mapping.is_boxes(index) and value.dtype != ir.DataType.FLOAT
            else value
            for index, value in enumerate(inputs)
        ]
        # A schema for just this call: the exporter repeats a fixed input before a variadic one.
        types = [f"T{index}" for index in range(len(inputs) + 1)]
        formal = [schema.FormalParameter(f"value_{name}", name) for name in types]
        allowed = [
            f"tensor({name})" for name in ("float", "float16", "bfloat16", "double", "int32")
        ]
        signature = schema(
            mapping.node.name,
            DOMAIN,
            VERSION,
            inputs=formal[:-1],
            outputs=formal[-1:],
            type_constraints=[(name, allowed, "") for name in types],
        )
        node = onnxscript.values.Op(
            onnxscript.values.Opset(DOMAIN, VERSION), mapping.node.name, signature
        )
        output = node(*inputs)
        # Set here, since the exporter would take an empty list for one of ints.
        for name, kind, value in mapping.written(values):
            output.producer().attributes[name] = ir.Attr(name, ATTRIBUTE_TYPES[kind], value)
        # The exporter needs a value for each output, and then drops the unused one.
        if mapping.has_second_output:
            return output, standard.Cast(output, to=ir.DataType.INT32)
        return output

    return translate


def _torchscript(mapping: _Mapping) -> Callable[..., Any]:
    node = mapping.node
    suffixes = {Kind.INT: "i", Kind.FLOAT: "f", Kind.STRING: "s", Kind.FLOATS: "f"}
    parser_of_kind = suffixes | {Kind.FLOATS: "fs"}
    parsers = {parameter.name: parser_of_kind[parameter.kind] for parameter in node.parameters}

    def constant(value: Any, parser: Any) -> Any:
        if parser == "fs" and symbolic_helper._is_packed_list(value):
            return [constant(item, "f") for item in symbolic_helper._unpack_list(value)]
        return symbolic_helper._parse_arg(value, parser)

    def translate(graph: Any, *arguments: Any) -> Any:
        given = list(arguments)
        last = len(node.inputs) - 1
        if node.inputs[last].arity == Arity.VARIADIC:
            given[last] = symbolic_helper._unpack_list(given[last])
        elif symbolic_helper._is_none(given[last]):
            given[last] = None
        inputs, values = split_arguments(node, given)
        shapes = [symbolic_helper._get_tensor_sizes(value) or _ANY_SHAPE for value in inputs]
        inputs = [
            graph.op("Cast", value, to_i=int(ir.DataType.FLOAT))
            if mapping.is_boxes(index) and value.type().scalarType() != "Float"
            else value
            for index, value in enumerate(inputs)
        ]
        pairs = zip(values, mapping.attributes, strict=True)
        written = mapping.written([constant(value, parsers[name]) for value, name in pairs])
        keywords = {f"{name}_{suffixes[kind]}": value for name, kind, value in written}
        output = graph.op(f"{DOMAIN}::{node.name}", *inputs, **keywords)

        own = {name: value for name, _, value in written if name in parsers}
        like = inputs[node.features_index() or 0].type()
        if node.output_role == Role.INDICES:
            like = like.with_dtype(torch.int32)
        shape = native.Operator(node.name, own).output_shape(shapes)
        output.setType(like.with_sizes([None] if node.may_be_cut else shape))
        return (output, None) if mapping.has_second_output else output

    return translate


def _translations(torchvision: bool) -> Iterator[tuple[Any, Translation, Translation]]:
    """Each of PyTorch's operators, with its translations for dynamo and for TorchScript."""
    mappings = list(_mappings(torchvision))
    for mapping in mappings:
        yield mapping.overload, _dynamo(mapping), _torchscript(mapping)
    sampler = next(mapping for mapping in mappings if mapping.name == SAMPLER)
    for namespace in dict.fromkeys(mapping.namespace for mapping in mappings):
        yield (
            getattr(torch.ops, namespace).deform_conv2d.default,
            deform_symbolics.dynamo(namespace, _dynamo(sampler)),
            deform_symbolics.torchscript(namespace, _torchscript(sampler)),
        )


@contextlib.contextmanager
def _registered(name: str, symbolic: Callable[..., Any]) -> Iterator[None]:
    # Whatever was there is set aside whole. `unregister_custom_op_symbolic` would also remove
    # torchvision's own symbolics, and one of those at a later opset would win over ours.
    before = registry._registry.pop(name, None)
    try:
        torch.onnx.register_custom_op_symbolic(name, symbolic, _FIRST_OPSET)
        yield
    finally:
        registry._registry.pop(name, None)
        if before is not None:
            registry._registry[name] = before


@contextlib.contextmanager
def symbolics() -> Iterator[dict[Any, Callable[..., Any]]]:
    """Makes your own call of `torch.onnx.export` write roideploy's nodes, inside a `with` block.

    Use it where `export` lacks an option that you need. Nothing checks the file that you write. The
    block changes PyTorch's exporter and some layers' `forward` for the whole process, and undoes
    that at its end, so do not export from two threads at once.

    Yields:
        The `custom_translation_table` to give the dynamo exporter. The TorchScript exporter needs
        no argument.

    Examples:
        >>> import torch, torchvision, roideploy_export
        >>> model = torchvision.ops.RoIAlign(7, spatial_scale=0.25, sampling_ratio=2).eval()
        >>> example = (torch.rand(1, 8, 32, 32), torch.tensor([[0.0, 4, 4, 90, 70]]))
        >>> with roideploy_export.symbolics() as table:
        ...     program = torch.onnx.export(
        ...         model, example, custom_translation_table=table, verbose=False
        ...     )
        >>> [(node.domain, node.op_type) for node in program.model.graph]
        [('roideploy', 'RoIAlign')]
    """
    with contextlib.ExitStack() as stack:
        torchvision = is_installed("torchvision")
        if torchvision:
            require("torchvision.ops")  # which registers its operators
        stack.enter_context(roi_layers())
        table = {}
        for overload, for_dynamo, for_torchscript in _translations(torchvision):
            stack.enter_context(_registered(overload.name(), for_torchscript))
            # PyTorch 2.9 prefers onnxscript's own translation, if ours names a parameter itself.
            vars(for_dynamo)["__signature__"] = inspect.Signature()
            table[overload] = for_dynamo
        yield table
