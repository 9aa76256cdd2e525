"""What the TensorRT tests share."""

import ctypes
import dataclasses
import enum
import functools
import io
import struct
from unittest import mock

import numpy as np
import onnx
import pytest
import tensorrt_rtx as trt

from roideploy._core import abi, native
from roideploy._runtime import tensorrt
from roideploy._runtime.tensorrt.plugin import make_creators
from support import driver
from support.hosts import Host, Native
from support.paths import built

TYPES = {
    "float32": trt.float32,
    "float16": trt.float16,
    "bfloat16": trt.bfloat16,
    "int32": trt.int32,
}


def need_headers(major):
    if tensorrt.plugin_library(major) is None:
        pytest.skip(f"needs the headers of the TensorRT {major} SDK, and none were found")


def in_channels_last(array):
    """The memory of kHWC, or of kHWC8 with NaN in the channels that pad it."""
    spare = -array.shape[1] % (8 if array.itemsize == 2 else 1)
    padding = np.full((len(array), spare, *array.shape[2:]), np.nan, array.dtype)
    return np.ascontiguousarray(np.concatenate([array, padding], 1).transpose(0, 2, 3, 1))


def is_map(op, index, array):
    operator = native.operators()[op]
    is_features = operator.input_at(index).role == native.Role.FEATURES
    return array.ndim == 4 and operator.takes_maps and is_features


# Which plugin runs: that of a new engine, the builder's own, or that of an engine whose fields are
# the attributes.
Origin = enum.IntEnum("Origin", "ENGINE BUILDER STORED_FIELDS", start=0)
UNWRITTEN = 0x77


@dataclasses.dataclass
class Run:
    output: np.ndarray
    workspace: np.ndarray  # its bytes after the call, each UNWRITTEN before it
    tactics: list
    timing_cache_id: str
    stored_names: list  # of the fields that the plugin that ran would store
    stored_integers: list  # the values of those that are integers


@functools.cache
def emulated_library():
    return abi.load(str(built("release/lib/libroideploy_emulated.so")))


def on_the_emulator():
    return mock.patch.object(native, "library", emulated_library)


def view(array):
    strides = [stride // array.itemsize for stride in array.strides]
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return native.tensor(element, array.shape, array.ctypes.data, strides)


def empty_output(op, attributes, inputs):
    own = {
        k: v for k, v in attributes.items() if k not in ("format_version", "preferred_workspace")
    }
    shape = native.Operator(op, own).infer([*map(view, inputs)])
    return np.full(shape.shape[: shape.rank], 77, onnx.helper.tensor_dtype_to_np_dtype(shape.type))


class CppPlugin(Native):
    """The C++ plugin's run-time half, on the host run of the CUDA kernels."""

    def __init__(self, major, channels_last):
        need_headers(major)
        program = built(f"asan/tests/native/tensorrt{major}_driver")
        command = [program, "hwc"] if channels_last else [program]
        super().__init__(command, cuda=True, channels_last=channels_last)

    def forward(self, op, attributes, inputs):
        return self.run(op, attributes, inputs).output

    def run(self, op, attributes, inputs, origin=Origin.ENGINE, tactic=0, stored_workspace=0):
        memory = [
            in_channels_last(array)
            if self.channels_last and is_map(op, index, array)
            else np.ascontiguousarray(array)
            for index, array in enumerate(inputs)
        ]
        try:
            outputs = [empty_output(op, attributes, inputs)]
        except ValueError:
            outputs = []  # the plugin must refuse it for itself
        output, workspace, tactics, timing_cache_id, names, integers = self.driver.request(
            driver.blob(op.encode())
            + driver.pack_attributes(attributes)
            + driver.ints(origin, tactic, stored_workspace)
            + driver.pack_tensors([np.ascontiguousarray(array) for array in inputs], memory)
            + driver.pack_tensors(outputs)
        )
        texts = timing_cache_id.tobytes().decode(), names.tobytes().decode().split()
        return Run(output, workspace, tactics.tolist(), *texts, integers.tolist())


def parsed_fields(attributes):
    """As the ONNX parser passes them. They point into the arrays that come with them."""
    arrays = {}
    for name, value in attributes.items():
        if isinstance(value, str):
            arrays[name] = np.frombuffer(value.encode() + b"\0", np.int8), trt.PluginFieldType.CHAR
        elif isinstance(value, int):
            arrays[name] = np.array([value], np.int64), trt.PluginFieldType.INT64
        else:
            arrays[name] = np.array(value, np.float32).ravel(), trt.PluginFieldType.FLOAT32
    return trt.PluginFieldCollection(
        [trt.PluginField(name, *rest) for name, rest in arrays.items()]
    ), arrays


@functools.cache
def python_creators():
    return {creator.name: creator for creator in make_creators(trt)}


def describe(dtype, shape, channels_last=False):
    desc = trt.PluginTensorDesc()
    desc.dims, desc.type = trt.Dims(shape), TYPES[dtype.name]
    packed = trt.TensorFormat.HWC if dtype == np.float32 else trt.TensorFormat.HWC8
    desc.format = packed if channels_last else trt.TensorFormat.LINEAR
    return desc


def upload_to_the_emulator(target, source, _stream):
    return bool(ctypes.memmove(target, source, len(source)))


class PythonPlugin(Host):
    """The same for the Python plugin."""

    cuda = True

    def __init__(self, channels_last):
        self.channels_last = channels_last

    def forward(self, op, attributes, inputs):
        return self.run(op, attributes, inputs).output

    @on_the_emulator()
    @mock.patch("roideploy._runtime.tensorrt.plugin.upload", upload_to_the_emulator)
    def run(self, op, attributes, inputs, origin=Origin.ENGINE, tactic=0, stored_workspace=0):
        creator, (fields, _arrays) = python_creators()[op], parsed_fields(attributes)
        stored = origin == Origin.STORED_FIELDS
        phase = trt.TensorRTPhase.RUNTIME if stored else trt.TensorRTPhase.BUILD
        plugin = creator.create_plugin("node", fields, phase).clone()

        packed = [self.channels_last and is_map(op, n, array) for n, array in enumerate(inputs)]
        descs = [describe(a.dtype, a.shape, hwc) for a, hwc in zip(inputs, packed, strict=True)]
        memory = [
            in_channels_last(a) if hwc else np.ascontiguousarray(a)
            for a, hwc in zip(inputs, packed, strict=True)
        ]
        output = empty_output(op, attributes, inputs)
        result = [describe(output.dtype, output.shape)]

        size, tactics, timing_cache_id = stored_workspace, [], ""
        if not stored:
            ranges = [trt.DynamicPluginTensorDesc() for _ in descs + result]
            for dynamic, desc in zip(ranges, descs + result, strict=True):
                dynamic.desc, dynamic.max = desc, desc.dims
            assert all(
                plugin.supports_format_combination(n, ranges, len(descs))
                for n in range(len(ranges))
            )
            size = plugin.get_workspace_size(ranges[:-1], ranges[-1:])
            tactics, timing_cache_id = plugin.get_valid_tactics(), plugin.timing_cache_id
        if origin == Origin.ENGINE:
            plugin = creator.create_plugin(
                "node", plugin.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME
            )

        plugin.set_tactic(tactic)
        plugin = plugin.attach_to_context(None)
        workspace = np.full(size, UNWRITTEN, np.uint8)
        plugin.on_shape_change(descs, result)
        addresses = [
            array.ctypes.data if array.size else 0 for array in (*memory, output, workspace)
        ]
        plugin.enqueue(descs, result, addresses[:-2], addresses[-2:-1], addresses[-1], 0)
        saved = list(plugin.get_fields_to_serialize())
        integers = [field.data.item() for field in saved if field.type == trt.PluginFieldType.INT32]
        return Run(output, workspace, tactics, timing_cache_id, [f.name for f in saved], integers)


def stored_fields(plan, op):
    """The plugin's fields as they lie in a plan of TensorRT-RTX: name, type number, and bytes."""
    stream = io.BytesIO(plan.partition("\0".join(["roideploy", "1", op, ""]).encode())[2])
    fields = []
    for _ in range(struct.unpack("<I8x", stream.read(12))[0]):
        name = stream.read(struct.unpack("<I", stream.read(4))[0])[:-1].decode()
        kind, count = struct.unpack("<II", stream.read(8))
        fields.append(
            [
                name,
                kind,
                stream.read(count * (1 if kind == int(trt.PluginFieldType.CHAR) else 4)).hex(),
            ]
        )
    return fields
