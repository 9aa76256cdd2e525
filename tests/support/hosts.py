"""Every way to run an operator, behind one interface, so that one suite checks them all.

`forward` and `backward` take a case's operator, attributes and NumPy inputs. `backward` returns a
gradient for each input that has one, by the input's index.
"""

import importlib
import os
import sys
import tempfile
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch

import roideploy.ops  # noqa: F401
from roideploy._core import native
from roideploy._runtime.openvino import OpenVinoRunner
from roideploy._runtime.runner import SessionRunner
from roideploy_export._passes.portable import PortablePass
from support import driver, graphs, live_rows, stand_in_cuda

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
VARIANTS = ["taps", "direct", "lines", "vectors"]  # of the forward pass on CUDA


def to_torch(array):
    if array.dtype == BFLOAT16:
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy(force=True).astype(BFLOAT16)
    return tensor.numpy(force=True)


def torch_arguments(op, attributes, tensors):
    description = native.operators()[op]
    fixed = len(description.inputs) - 1
    rest = list(tensors[fixed:])
    last = rest if description.inputs[-1].arity == native.Arity.VARIADIC else (rest or [None])[0]
    values = [attributes.get(p.name, p.default) for p in description.parameters]
    return (*tensors[:fixed], last, *(list(v) if isinstance(v, tuple) else v for v in values))


def call_torch(op, attributes, tensors):
    return getattr(torch.ops.roideploy, op)(*torch_arguments(op, attributes, tensors))


class Host:
    cuda = False  # bad rows become NaN, and are no error
    died = False

    def close(self):
        pass


class OnnxRuntime(Host):
    def __init__(self, cuda=False):
        self.cuda = cuda

    def forward(self, op, attributes, inputs):
        options = onnxruntime.SessionOptions()
        # A node that the CUDA provider does not take is then an error.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(self.cuda)))
        providers = ["CUDAExecutionProvider" if self.cuda else "CPUExecutionProvider"]
        runner = SessionRunner(graphs.one_node(op, attributes, inputs), providers, options)
        return runner(graphs.feeds(inputs))["output"]


class CudaProvider(OnnxRuntime):
    """ONNX Runtime's real CUDA provider, on the emulated kernels. Nothing runs on a GPU."""

    def __init__(self):
        self.cuda = True

    def forward(self, op, attributes, inputs):
        model = graphs.one_node(op, attributes, inputs).SerializeToString()
        return stand_in_cuda.call("run", model, graphs.feeds(inputs))["output"]


def lower(model):
    return ir.to_proto(PortablePass()(ir.from_proto(model)).model)


class Portable(Host):
    """The standard nodes that ours are lowered to, in ONNX Runtime."""

    cuda = True  # they cannot raise an error either

    def forward(self, op, attributes, inputs):
        model = lower(graphs.one_node(op, attributes, inputs))
        assert [opset.domain for opset in model.opset_import] == [""]
        found = self.run(model, graphs.feeds(inputs))
        return live_rows.padded(found, len(inputs[0])) if op == "LiveRows" else found

    def run(self, model, feeds):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return SessionRunner(model, ["CPUExecutionProvider"], options)(feeds)["output"]


def in_openvino(model):
    """A function from feeds to outputs."""
    sys.modules.setdefault("openvino_telemetry", None)  # which would report to its makers
    core = importlib.import_module("openvino").Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    names = [output.name for output in model.graph.output]
    return lambda feeds: dict(zip(names, compiled(feeds).to_tuple(), strict=True))


class OpenVino(Portable):
    def run(self, model, feeds):
        return in_openvino(model)(feeds)["output"]


class OurNodesInOpenVino(Host):
    def forward(self, op, attributes, inputs):
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            onnx.save(graphs.one_node(op, attributes, inputs), file.name)
            return OpenVinoRunner(file.name, 1)(graphs.feeds(inputs))["output"]


class PyTorch(Host):
    def __init__(self, device="cpu", channels_last=False, variant=None):
        self.environment = {"ROIDEPLOY_CUDA_VARIANT": variant} if variant else {}
        self.device, self.channels_last, self.cuda = device, channels_last, device == "cuda"

    def _tensors(self, inputs):
        tensors = [to_torch(array).to(self.device) for array in inputs]
        if not self.channels_last:
            return tensors
        return [
            t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t for t in tensors
        ]

    def forward(self, op, attributes, inputs):
        with mock.patch.dict(os.environ, self.environment):
            return to_numpy(call_torch(op, attributes, self._tensors(inputs)))

    def backward(self, op, attributes, inputs, incoming):
        tensors = [tensor.requires_grad_(tensor.ndim >= 4) for tensor in self._tensors(inputs)]
        call_torch(op, attributes, tensors).backward(to_torch(incoming).to(self.device))
        return {n: to_numpy(t.grad) for n, t in enumerate(tensors) if t.requires_grad}


class Native(Host):
    """The C API in another process."""

    def __init__(
        self,
        command,
        environment=(),
        *,
        threads=2,
        cuda=False,
        channels_last=False,
        deterministic=False,
    ):
        self.driver = driver.Driver(command, environment)
        self.cuda, self.channels_last = cuda, channels_last
        self.context = driver.ints(threads, cuda, deterministic)

    def _lay_out(self, array):
        if array.ndim != 4 or not self.channels_last:
            return np.ascontiguousarray(array)
        return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)

    def _request(self, op, attributes, *tensor_lists):
        head = driver.blob(op.encode()) + driver.pack_attributes(attributes) + self.context
        return self.driver.request(head + b"".join(map(driver.pack_tensors, tensor_lists)))

    def forward(self, op, attributes, inputs):
        return self._request(op, attributes, [*map(self._lay_out, inputs)], [], [])[0]

    def backward(self, op, attributes, inputs, incoming):
        real = np.float64 if incoming.dtype == np.float64 else np.float32
        zeros = [self._lay_out(np.zeros(a.shape, real)) if a.ndim >= 4 else None for a in inputs]
        found = self._request(
            op, attributes, [*map(self._lay_out, inputs)], [np.ascontiguousarray(incoming)], zeros
        )
        return {
            n: np.ndarray(like.shape, real, found[n].tobytes(), strides=like.strides).astype(
                inputs[n].dtype
            )
            for n, like in enumerate(zeros)
            if like is not None
        }

    @property
    def died(self):
        return self.driver.process.poll() is not None

    def close(self):
        self.driver.close()
