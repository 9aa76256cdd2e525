"""Runs ONNX files in OpenVINO on the CPU, with our nodes on our own kernels.

OpenVINO takes operations that are written in Python, so one class serves every operator and nothing
is compiled against its headers.
"""

import functools
import importlib
import math
import os
import sys
import threading
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from roideploy._core import abi, native
from roideploy._core.arrays import Array
from roideploy._core.cpu import Cpu
from roideploy._core.extras import require
from roideploy._runtime.bound import GpuRunner
from roideploy._runtime.outline import metadata_of, outline

# ONNX's numbers, which the C API uses, by OpenVINO's names.
_ELEMENTS = {"f32": 1, "u8": 2, "u16": 4, "i32": 6, "f16": 10, "bf16": 16}


def load() -> Any:
    # Importing OpenVINO would otherwise report usage to its makers.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return require("openvino")


def has_bfloat16() -> bool:
    return "BF16" in load().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _cause(error: Exception) -> str:
    """Without the places in OpenVINO's source through which it passed."""
    lines = str(error).partition("\n\nAt:")[0].splitlines()
    return " ".join(line for line in lines if line and not line.startswith("Exception from"))


def _view(tensor: Any) -> abi.Tensor:
    element = _ELEMENTS[tensor.element_type.to_string()]
    return native.tensor(element, list(tensor.shape), tensor.data.ctypes.data)


@dataclass(frozen=True)
class _Host:
    """What the nodes of one model share."""

    cpu: Cpu
    # OpenVINO ignores a node's exception, and goes on with whatever its output held.
    failures: list[BaseException] = field(default_factory=list)


@functools.cache
def _operation() -> Any:
    ov = load()

    class RoideployNode(ov.Op):  # type: ignore[name-defined]
        def __init__(self, inputs: Any, operator: native.Operator, host: _Host) -> None:
            self._operator, self._host = operator, host
            super().__init__(self, inputs)

        def clone_with_new_inputs(self, inputs: Any) -> Any:
            return RoideployNode(inputs, self._operator, self._host)

        def validate_and_infer_types(self) -> None:
            description, inputs = self._operator.description, range(self.get_input_size())
            shapes = [self.get_input_partial_shape(n) for n in inputs]
            known = [
                [None] * abi.MAX_RANK
                if shape.rank.is_dynamic
                else [axis.get_length() if axis.is_static else None for axis in shape]
                for shape in shapes
            ]
            axes = [None] if description.may_be_cut else self._operator.output_shape(known)
            if description.output_role == native.Role.VALUES:
                element = self.get_input_element_type(description.features_index())
            else:
                fixed = {native.Role.INDICES: ov.Type.i32, native.Role.QUANTIZED: ov.Type.u8}
                element = fixed.get(description.output_role, ov.Type.f32)
            self.set_output_type(
                0, element, ov.PartialShape([-1 if n is None else n for n in axes])
            )

        def visit_attributes(self, visitor: Any) -> bool:
            """OpenVINO would merge two nodes that have the same inputs and attributes."""
            visitor.on_attributes({"operator": str(id(self._operator))})
            return True

        def has_evaluate(self) -> bool:
            return True

        def evaluate(self, outputs: Any, inputs: Any) -> bool:
            try:
                self._compute(inputs, outputs[0])
            except BaseException as error:
                self._host.failures.append(error)
                outputs[0].data[...] = 0  # as indices, these are safe for the nodes that follow
            return True

        def _compute(self, inputs: Any, output: Any) -> None:
            views = [*map(_view, inputs)]
            whole = self._operator.infer(views)
            output.shape = whole.shape[: whole.rank]
            self._host.cpu.run(self._operator, views, _view(output))
            if self._operator.description.may_be_cut:
                # The first entry stays even if it is -1, so that no layer meets an empty batch.
                listed = output.data[: max(np.count_nonzero(output.data >= 0), 1)].copy()
                output.shape = listed.shape
                output.data[:] = listed

    return RoideployNode


def _conversions(host: _Host) -> list[Any]:
    frontend = importlib.import_module("openvino.frontend.onnx")

    def convert(description: native.Description, node: Any) -> Any:
        names = (parameter.name for parameter in description.parameters)
        attributes = {name: node.get_attribute(name) for name in names if node.has_attribute(name)}
        inputs = [node.get_input(n) for n in range(node.get_input_size())]
        return _operation()(inputs, native.Operator(description.name, attributes), host).outputs()

    return [
        frontend.ConversionExtension(name, native.DOMAIN, functools.partial(convert, description))
        for name, description in native.all_operators().items()
    ]


class OpenVinoRunner:
    """Unless it is told, it computes in float32 even where OpenVINO would prefer bfloat16."""

    def __init__(
        self, path: str | os.PathLike[str], threads: int | None, bfloat16: bool = False
    ) -> None:
        if not os.path.isfile(path):
            raise FileNotFoundError(f"there is no model file {os.fspath(path)}")
        core, model = load().Core(), outline(path)
        self.metadata = metadata_of(model)
        self.providers: list[str] = []
        self.optional_inputs: list[str] = []  # it makes constants of them
        self.gpu: GpuRunner | None = None
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {
            end.name: end.type.tensor_type for end in model.graph.input if end.name not in weights
        }
        self.dtypes = {
            name: onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            for name, kind in self._inputs.items()
        }
        self._outputs = [end.name for end in model.graph.output]
        if bfloat16 and not has_bfloat16():
            bfloat16 = False
            message = "this CPU has no bfloat16, so OpenVINO computes in float32"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": int(threads or 0),
            "ENABLE_CPU_PINNING": False,  # or several detectors would share the first cores
        }
        self._host = _Host(Cpu(threads))
        core.add_extension(_conversions(self._host))
        try:
            with ThreadPoolExecutor(1) as thread:  # for the reason that `__call__` gives
                graph = thread.submit(core.read_model, os.fspath(path)).result()
                compiled = thread.submit(core.compile_model, graph, "CPU", settings).result()
        except RuntimeError as error:
            raise ValueError(f"OpenVINO cannot load {path}: {_cause(error)}") from None
        self._request, self._lock = compiled.create_infer_request(), threading.Lock()

    def limits(self, name: str) -> list[tuple[int, float]]:
        axes = self._inputs[name].shape.dim
        return [(a.dim_value,) * 2 if a.HasField("dim_value") else (0, math.inf) for a in axes]

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Calls from several threads take turns.

        The nodes run on OpenVINO's own thread. On the main one, a signal's exception could be
        raised in a node before its `try`, where OpenVINO would ignore it.
        """
        with self._lock:
            failures = self._host.failures
            failures.clear()
            try:
                try:
                    self._request.start_async(dict(feeds), share_inputs=True)
                finally:
                    self._request.wait()
            except RuntimeError as error:
                failures.append(RuntimeError(f"OpenVINO failed: {_cause(error)}"))
            if failures:
                raise failures[0]
            return dict(zip(self._outputs, self._request.results.to_tuple(), strict=True))
