"""The plugins on TensorRT's Python API, for machines without its headers.

They mirror plugins/trt/plugin.cc, call the same C API and store the same fields, so an engine is
the same whichever of the two built it.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_size_t, c_void_p
from typing import Any

from roideploy._core import abi, native
from roideploy._core.device import driver
from roideploy._core.native import Description, Operator, Role, Value
from roideploy._runtime.tensorrt import ELEMENTS, fields, logger, sample_boxes

_CHANNELS_LAST = {"FLOAT": "HWC", "HALF": "HWC8", "BF16": "HWC8"}
# Every other tactic is a variant's number. A builder that times nothing, as TensorRT-RTX's, takes
# the first tactic and refuses 0 as one, so the rule has a number of its own and comes first.
RULE_TACTIC = 1000


def upload(target: int, source: bytes, stream: int) -> bool:
    """Queues a copy to the device on a stream of TensorRT's, and says whether it could."""
    library, size = driver(), c_size_t(len(source))
    if library is None:
        return False
    return not library.cuMemcpyHtoDAsync_v2(c_void_p(target), source, size, c_void_p(stream))


def _view(desc: Any, dims: Sequence[int], data: int = 0) -> abi.Tensor:
    shape, strides = tuple(dims), None
    if len(shape) == 4 and desc.format.name == _CHANNELS_LAST.get(desc.type.name):
        padding = 8 if desc.format.name == "HWC8" else 1
        cell = -(-shape[1] // padding) * padding
        strides = (shape[2] * shape[3] * cell, 1, shape[3] * cell, cell)
    return native.tensor(ELEMENTS.get(desc.type.name, -1), shape, data, strides)


def _supports(description: Description, position: int, descs: Sequence[Any], count: int) -> bool:
    """Only the descriptors up to `position` are valid. The first map decides for all after it."""
    role = description.input_at(position).role if position < count else description.output_role
    first = description.features_index()
    element, layout = descs[position].type.name, descs[position].format.name
    if position == first:
        is_channels_last = description.takes_maps and layout == _CHANNELS_LAST.get(element)
        return element in _CHANNELS_LAST and (layout == "LINEAR" or is_channels_last)
    if role in (Role.COORDINATES, Role.INDICES, Role.PIXELS) or first is None:
        return (element, layout) == ("INT32" if role == Role.INDICES else "FLOAT", "LINEAR")
    wanted = descs[first].format.name if role == Role.FEATURES else "LINEAR"
    return (element, layout) == (descs[first].type.name, wanted)


def make_creators(trt: Any) -> list[Any]:
    @contextlib.contextmanager
    def logged() -> Iterator[None]:
        """TensorRT turns an exception into a failed call, but does not log it."""
        try:
            yield
        except Exception as error:
            logger(trt).log(trt.ILogger.ERROR, str(error))
            raise

    class Plugin(
        trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime
    ):
        def __init__(
            self,
            description: Description,
            attributes: Mapping[str, Value],
            preferred_workspace: bool,
            building: bool,
        ) -> None:
            for base in Plugin.__bases__:
                base.__init__(self)
            self.plugin_name = description.name
            self.plugin_version = str(native.VERSION)
            self.plugin_namespace = native.DOMAIN
            self.num_outputs = 1
            self._attributes = attributes
            self._operator = Operator(description.name, attributes)
            self._preferred_workspace = preferred_workspace
            self._building = building
            self._stored = fields.stored_arrays(description, attributes, preferred_workspace)
            self.timing_cache_id = " ".join(
                [description.name, *(f"{n}={a.tobytes().hex()}" for n, a, _ in self._stored)]
            )
            variants = self._operator.variants()
            self._tactics = [RULE_TACTIC, *variants] if variants else []
            self._is_timed = building and bool(variants)
            self._samples = b""
            self._variant = 0

        def get_capability_interface(self, _kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            description = self._operator.description
            copy = Plugin(description, self._attributes, self._preferred_workspace, self._building)
            copy._variant = self._variant
            return copy

        def attach_to_context(self, _context: Any) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            types = trt.PluginFieldType
            return trt.PluginFieldCollection(
                [trt.PluginField(n, a, getattr(types, t)) for n, a, t in self._stored]
            )

        @logged()
        def get_output_data_types(self, types: Sequence[Any]) -> list[Any]:
            typed = [abi.Tensor(type=ELEMENTS.get(t.name, -1), rank=-1) for t in types]
            names = {number: name for name, number in ELEMENTS.items()}
            return [getattr(trt.DataType, names[self._operator.infer(typed).type])]

        @logged()
        def get_output_shapes(self, inputs: Any, _shape_inputs: Any, builder: Any) -> list[Any]:
            known = [
                [a.get_constant_value() if a.is_constant() else -1 for a in dims] for dims in inputs
            ]
            self._operator.infer([native.tensor(0, shape) for shape in known])
            output = trt.DimsExprs(len(self._operator.shape_rule))
            multiply = functools.partial(builder.operation, trt.DimensionOperation.PROD)
            divide = functools.partial(builder.operation, trt.DimensionOperation.FLOOR_DIV)
            for index, (source, axes, value) in enumerate(self._operator.shape_rule):
                length = builder.constant(value)
                if axes:
                    given = functools.reduce(multiply, (inputs[source][axis] for axis in axes))
                    length = given if value == 1 else divide(given, length)
                output[index] = length
            return [output]

        def supports_format_combination(self, position: int, tensors: Any, count: int) -> bool:
            return _supports(self._operator.description, position, [t.desc for t in tensors], count)

        @logged()
        def configure_plugin(self, inputs: Any, _outputs: Any) -> None:
            self._operator.infer([_view(given.desc, given.desc.dims) for given in inputs])

        @logged()
        def get_workspace_size(self, inputs: Any, _outputs: Any) -> int:
            largest = [_view(given.desc, given.max) for given in inputs]
            size = self._operator.workspace(largest, self._preferred_workspace)
            if self._is_timed:
                size += sample_boxes.room(self._operator.description, largest)
            return size

        def get_valid_tactics(self) -> list[int]:
            return self._tactics

        def set_tactic(self, tactic: int) -> None:
            self._variant = 0 if tactic == RULE_TACTIC else tactic

        @logged()
        def on_shape_change(self, inputs: Any, _outputs: Any) -> None:
            views = [_view(desc, desc.dims) for desc in inputs]
            self._operator.infer(views)
            if self._is_timed:
                description = self._operator.description
                self._samples = sample_boxes.make(description, self._attributes, views)

        @logged()
        def enqueue(
            self,
            input_descs: Any,
            output_descs: Any,
            inputs: Any,
            outputs: Any,
            workspace: int,
            stream: int,
        ) -> None:
            views = [_view(d, d.dims, data) for d, data in zip(input_descs, inputs, strict=True)]
            output = _view(output_descs[0], output_descs[0].dims, outputs[0])
            size = self._operator.workspace(views, self._preferred_workspace)
            context = abi.Context(
                native.Device.CUDA, stream=stream, workspace=workspace, workspace_bytes=size
            )
            if not (self._samples and workspace and upload(workspace, self._samples, stream)):
                self._operator.forward(views, output, context, self._variant)
                return
            # The tactic is timed on the samples. The rule then pools the given boxes, at the same
            # cost for every tactic, since a builder that calibrates or folds constants uses them.
            sampled = sample_boxes.point(self._operator.description, views, workspace)
            context.workspace = workspace + len(self._samples)
            self._operator.forward(sampled, output, context, self._variant)
            self._operator.forward(views, output, context)

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self, description: Description) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self._description = description
            self.name = description.name
            self.plugin_version = str(native.VERSION)
            self.plugin_namespace = native.DOMAIN
            self.field_names = trt.PluginFieldCollection(fields.field_names(trt, description))

        @logged()
        def create_plugin(self, _name: str, given: Any, phase: Any) -> Any:
            stored = phase == trt.TensorRTPhase.RUNTIME
            attributes = fields.read_fields(self._description, given, stored)
            preferred = fields.has_preferred_workspace(self._description, given, stored)
            return Plugin(self._description, attributes, preferred, building=not stored)

    return [Creator(description) for description in native.operators().values()]
