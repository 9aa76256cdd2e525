"""What a model's graph says about where and how to run it, before a session opens it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

    Model = str | os.PathLike[str] | bytes | onnx.ModelProto

# Their outputs' shapes, or the nodes that run, depend on the data.
_UNCAPTURABLE = {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Scan", "Unique"}


def outline(model: Model) -> onnx.ModelProto:
    """It is empty for what is not ONNX, such as ONNX Runtime's own format."""
    import onnx  # not with the package, whose import must stay quick

    try:
        if isinstance(model, bytes):
            return onnx.load_model_from_string(model)
        if isinstance(model, onnx.ModelProto):
            return model
        return onnx.load(model, "protobuf", load_external_data=False)
    except Exception:  # which the session reports
        return onnx.ModelProto()


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def is_int8_for_cpu(graph: onnx.GraphProto) -> bool:
    """Its activations are unsigned, for which a GPU has no integer kernels."""
    unsigned = {t.name for t in graph.initializer if t.data_type == t.UINT8}
    zero_points = (node.input[2:] for node in graph.node if node.op_type == "QuantizeLinear")
    return any(not unsigned.isdisjoint(names) for names in zero_points)


def follows_only_shapes(graph: onnx.GraphProto) -> bool:
    """Whether inputs of the same shapes always take the same steps, as a CUDA graph needs."""
    axes = (axis for end in graph.output for axis in end.type.tensor_type.shape.dim[1:])
    is_known = all(axis.HasField("dim_value") for axis in axes)
    return is_known and _UNCAPTURABLE.isdisjoint(node.op_type for node in graph.node)
