"""Folds constants, and batch norms into their convolutions, as ONNX Runtime does when it loads."""

from pathlib import Path

import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.extras import require
from roideploy._detector.settings import THRESHOLD_INPUT
from roideploy._runtime.runner import open_model
from roideploy._runtime.session import CPU
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._graph.sessions import options_that_save
from roideploy_export._io.files import temporary_folder

_OPSET = 13  # the first with a scale for each channel


def _with_scales_by_channel(model: ir.Model) -> ir.Model:
    if (opset := model.opset_imports.get("", _OPSET)) >= _OPSET:
        return model
    try:
        proto = ir.to_proto(ir.external_data.load_to_model(model))
        return ir.serde.deserialize_model(onnx.version_converter.convert_version(proto, _OPSET))
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ValueError(
            f"int8 needs opset {_OPSET}, and the model cannot be raised to it from {opset}: {error}"
        ) from None


class FoldingPass(ir.passes.FunctionalPass):
    """Every node and value of the result has a name of its own."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        model = model.clone()
        for value in list(model.graph.inputs):
            if value.is_initializer() and value.name != THRESHOLD_INPUT:
                model.graph.inputs.remove(value)  # an old model's weights, which are constants
        passes.InlinePass()(model)
        passes.NameFixPass()(model)
        model = _with_scales_by_channel(model)
        with temporary_folder() as folder:
            source, target = Path(folder, "given.onnx"), Path(folder, "folded.onnx")
            save_model(model, source)
            options = options_that_save(target)
            levels = require("onnxruntime").GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_ENABLE_BASIC  # standard nodes only
            open_model(source, [CPU], options=options)
            folded = ir.external_data.load_to_model(load_model(target))
        passes.RemoveUnusedOpsetsPass()(folded)
        passes.NameFixPass()(folded)
        for own, given in zip(folded.graph.outputs, model.graph.outputs, strict=True):
            own.shape = given.shape
        return ir.passes.PassResult(folded, modified=True)
