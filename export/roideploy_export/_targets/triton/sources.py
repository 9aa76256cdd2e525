"""What a repository needs of an ONNX file or of an engine."""

import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from roideploy import ort_library_path
from roideploy._core.device import cuda_devices
from roideploy._runtime import tensorrt
from roideploy._runtime.engine import Engine
from roideploy._runtime.tensorrt import metadata, plan
from roideploy_export._graph import model_file, nodes
from roideploy_export._targets.triton.config import Tensors


def _tensors(values: Sequence[ir.Value]) -> Tensors:
    found = {}
    for value in values:
        if not isinstance(value.type, ir.TensorType) or value.shape is None:
            raise ValueError(f"Triton needs {value.name} to be a tensor with a declared rank")
        found[str(value.name)] = (
            value.type.dtype.numpy().name,
            [n if isinstance(n, int) else -1 for n in value.shape],
        )
    return found


class OnnxFile:
    platform, back_end = "onnxruntime_onnx", "ONNX Runtime"

    def __init__(self, path: Path) -> None:
        self._model = model_file.load_model(path)
        self.metadata: Mapping[str, str] = self._model.metadata_props
        self.files = [path, *model_file.data_files(self._model)]

    def output_names(self) -> list[str]:
        return [str(value.name) for value in self._model.graph.outputs]

    def tensors(self) -> tuple[Tensors, Tensors]:
        return _tensors(nodes.fed_inputs(self._model)), _tensors(self._model.graph.outputs)

    def library(self) -> Path:
        return Path(ort_library_path())

    def save(self, folder: Path) -> None:
        has_data = bool(model_file.data_files(self._model))
        model_file.save_model(self._model, folder / "model.onnx", external=has_data)


class EngineFile:
    platform, back_end = "tensorrt_plan", "TensorRT"

    def __init__(self, path: Path, built_from: OnnxFile | None) -> None:
        header = plan.read_header(path)
        if header is None:
            raise ValueError(f"{path} is not a TensorRT engine")
        if fault := plan.fault_of(path, header.package, header.version):
            raise ValueError(f"cannot use {path}: {fault}")
        self._major = tensorrt.major_version(header.package, header.version or "0")
        if self._major < 10:
            raise ValueError(f"cannot use {path}: it is not an engine of TensorRT 10 or later")
        self._path, self._is_rtx, self._built_from = path, header.rtx, built_from
        self.files = [path]
        self.metadata: Mapping[str, str] = metadata.unpack_metadata(path.read_bytes())

    def output_names(self) -> list[str]:
        return list(self.tensors()[1])

    def tensors(self) -> tuple[Tensors, Tensors]:
        """Both are empty if nothing on this machine can tell them."""
        inputs, outputs = metadata.read_tensors(self._path)
        if inputs:
            return inputs, outputs
        if self._built_from:
            return self._built_from.tensors()
        if not (cuda_devices() and tensorrt.installed(tensorrt.BUILDERS)):
            return {}, {}
        try:
            engine = Engine(self._path)
        except RuntimeError:  # it is for another GPU, or another release
            return {}, {}
        inputs, outputs = (
            {name: (dtype.name, shape) for name, (dtype, shape) in side.items()}
            for side in (engine.inputs, engine.outputs)
        )
        return inputs, outputs

    def library(self) -> Path:
        library = tensorrt.expect_library(self._major, static=True)
        if self._is_rtx:
            warnings.warn(
                "this engine is TensorRT-RTX's, which Triton's TensorRT back end does not load",
                stacklevel=1,
            )
        return library

    def save(self, folder: Path) -> None:
        shutil.copyfile(self._path, folder / "model.plan")


Source = OnnxFile | EngineFile


def open_source(path: Path, built_from: Path | None) -> Source:
    if plan.is_engine(path):
        return EngineFile(path, OnnxFile(built_from) if built_from else None)
    if built_from:
        raise ValueError(f"--onnx is for an engine, and {path} is none")
    return OnnxFile(path)
