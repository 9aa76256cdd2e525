"""Raises an old model's opset to the least that the lowerings are written for."""

import onnx
import onnx_ir as ir

LEAST_OPSET = 16  # the first whose RoiAlign can be aligned
_LEAST_IR_VERSION = 8  # of that opset
_SMALL_TENSOR = 1024  # bytes. The converter may read a shape, but has no use for weights


def raise_opset(model: ir.Model) -> None:
    opset = model.opset_imports.setdefault("", LEAST_OPSET)
    if opset >= LEAST_OPSET:
        return
    graph = model.graph
    # From IR version 4 on, a weight that is also an input may be overridden, and is not folded.
    fed = {v.name for v in graph.inputs if model.ir_version >= 4 or not v.is_initializer()}
    weights = {name: value.const_value for name, value in graph.initializers.items()}
    for name, value in list(graph.initializers.items()):
        if (tensor := value.const_value) is not None and tensor.nbytes > _SMALL_TENSOR:
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            del graph.initializers[name]
            if not value.is_graph_input():
                graph.inputs.append(value)
    ir.external_data.load_to_model(model)  # what is left would lose its folder
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    try:
        converted = onnx.version_converter.convert_version(ir.to_proto(model), LEAST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ValueError(
            f"a portable file needs opset {LEAST_OPSET} or later, and this model's {opset} cannot "
            f"be raised, so export it again: {str(error).rpartition('failed: ')[2]}"
        ) from None
    model.graph = ir.from_proto(converted).graph
    model.graph.metadata_props.update(graph.metadata_props)
    for value in [*model.graph.inputs, *model.graph.initializers.values()]:
        if (tensor := weights.get(value.name or "")) is not None:
            value.const_value = tensor
            model.graph.register_initializer(value)
        if value.is_graph_input() and value.name not in fed:
            model.graph.inputs.remove(value)
