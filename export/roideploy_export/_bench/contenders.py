"""Each runtime's way to compute one operator. A maker returns None if it has no equal of it."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

import roideploy
from roideploy._core.extras import is_installed, require
from roideploy._runtime.openvino import load as load_openvino
from roideploy._runtime.session import CPU, session_options
from roideploy_export._bench.workloads import Array
from roideploy_export._graph import nodes

Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class Contender:
    run: Callable[[], Any]
    to_array: Callable[[Any], Array] = np.asarray  # not timed


Maker = Callable[[str, Attributes, Sequence[Array], int], Contender | None]


def our_model(op: str, attributes: Attributes, inputs: Sequence[Array]) -> onnx.ModelProto:
    values = nodes.graph_inputs(inputs)
    features = inputs[1] if op == "MultiScaleRoIAlign" else inputs[0]
    return nodes.one_node_model(
        nodes.make_node(op, values, attributes), ir.DataType.from_numpy(features.dtype)
    )


def stock_model(
    op: str, a: Attributes, inputs: Sequence[Array]
) -> tuple[onnx.ModelProto, list[Array]] | None:
    """ONNX Runtime's own node, and its inputs."""
    size = [a["output_height"], a["output_width"]]
    features, rois = inputs[:2]
    if op == "RoIAlign":
        arrays = [features, rois[:, 1:], rois[:, 0].astype(np.int64)]
        names = ("output_height", "output_width", "spatial_scale", "sampling_ratio")
        mode = "half_pixel" if a["aligned"] else "output_half_pixel"
        attributes = {name: a[name] for name in names} | {"coordinate_transformation_mode": mode}
        node = ir.node("RoiAlign", nodes.graph_inputs(arrays), attributes)
    elif op == "RoIPool":
        arrays = [features, rois]
        attributes = {"pooled_shape": size, "spatial_scale": a["spatial_scale"]}
        node = ir.node("MaxRoiPool", nodes.graph_inputs(arrays), attributes)
    elif op == "CropAndResize":
        arrays = [*inputs, np.array(size, np.int32)]
        attributes = {name: a[name] for name in ("mode", "extrapolation_value")}
        node = ir.node(op, nodes.graph_inputs(arrays), attributes, domain="com.microsoft")
    else:
        return None
    return nodes.one_node_model(node, ir.DataType.FLOAT), arrays


def in_session(model: onnx.ModelProto, inputs: Sequence[Array], threads: int) -> Contender:
    options = session_options(threads, log_severity_level=3)
    session, feeds = roideploy.session(model, options, [CPU]), nodes.feeds_of(inputs)
    return Contender(lambda: session.run(None, feeds)[0])


def ours(op: str, attributes: Attributes, inputs: Sequence[Array], threads: int) -> Contender:
    return in_session(our_model(op, attributes, inputs), inputs, threads)


def onnxruntime(op: str, a: Attributes, inputs: Sequence[Array], threads: int) -> Contender | None:
    stock = stock_model(op, a, inputs)
    return stock and in_session(*stock, threads)


def torchvision_function(op: str, a: Attributes) -> Callable[..., Any] | None:
    names = {
        "RoIAlign": "roi_align",
        "RoIPool": "roi_pool",
        "PSRoIAlign": "ps_roi_align",
        "PSRoIPool": "ps_roi_pool",
    }
    if op not in names:
        return None
    function = getattr(require("torchvision.ops"), names[op])
    options = [a[name] for name in ("spatial_scale", "sampling_ratio") if name in a]
    options += [bool(a["aligned"])] if "aligned" in a else []
    size = (a["output_height"], a["output_width"])
    return lambda features, rois: function(features, rois, size, *options)


def torchvision(op: str, a: Attributes, inputs: Sequence[Array], threads: int) -> Contender | None:
    function = torchvision_function(op, a)
    if function is None:
        return None
    torch = require("torch")
    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(array) for array in inputs]
    return Contender(lambda: function(*tensors), lambda output: output.numpy())


def openvino_opset() -> Any:
    load_openvino()
    return importlib.import_module("openvino.opset15")


def in_openvino(node: Any, given: list[Any], arrays: Sequence[Array], threads: int) -> Contender:
    """`given` are the parameters that the arrays feed."""
    ov = importlib.import_module("openvino")
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = (
        ov.Core().compile_model(ov.Model([node], given), "CPU", settings).create_infer_request()
    )
    return Contender(lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0])


def openvino(op: str, a: Attributes, inputs: Sequence[Array], threads: int) -> Contender | None:
    if op not in ("RoIAlign", "RoIPool", "DeformPSRoIPool", "RoIAlignRotated"):
        return None
    opset, arrays = openvino_opset(), list(inputs)
    if op in ("RoIAlign", "RoIAlignRotated"):
        arrays[1:] = [np.ascontiguousarray(inputs[1][:, 1:]), inputs[1][:, 0].astype(np.int32)]
    given = [opset.parameter(array.shape, array.dtype) for array in arrays]
    size, scale = [a["output_height"], a["output_width"]], a["spatial_scale"]
    if op == "RoIAlign":
        mode = "half_pixel_for_nn" if a["aligned"] else "asymmetric"
        node = opset.roi_align(*given, *size, a["sampling_ratio"], scale, "avg", mode)
    elif op == "RoIAlignRotated":
        node = opset.roi_align_rotated(
            *given, *size, a["sampling_ratio"], scale, bool(a["clockwise"])
        )
    elif op == "RoIPool":
        node = opset.roi_pooling(*given, size, scale, "max")
    else:
        group, samples = a["group_size"], a["sample_per_part"]
        grid = (group, "bilinear_deformable", samples, samples, a["trans_std"], size[0])
        node = opset.deformable_psroi_pooling(
            *given[:2], inputs[0].shape[1] // group**2, scale, *grid, given[2]
        )
    return in_openvino(node, given, arrays, threads)


def split_by_level(
    a: Attributes, inputs: Sequence[Array]
) -> list[tuple[Array, Attributes, list[Array]]]:
    """A pyramid as one RoIAlign a level: which rows it gives, its attributes and its inputs."""
    rois, *maps = inputs
    areas = (rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2])
    levels = np.searchsorted(np.array(a["level_areas"], np.float32), areas, side="right")
    return [
        (rows, {**a, "spatial_scale": a["spatial_scales"][n]}, [maps[n], rois[rows]])
        for n in range(len(maps))
        if len(rows := np.flatnonzero(levels == n))
    ]


def with_pyramids(make: Maker) -> Maker:
    """No peer pools a pyramid in one call, so each is timed on boxes that are already split."""

    def wrapped(op: str, a: Attributes, inputs: Sequence[Array], threads: int) -> Contender | None:
        if op != "MultiScaleRoIAlign":
            return make(op, a, inputs, threads)
        split = split_by_level(a, inputs)
        parts = [part for _, own, given in split if (part := make("RoIAlign", own, given, threads))]
        if not parts:
            return None
        order = np.argsort(np.concatenate([rows for rows, _, _ in split]))

        def to_array(outputs: Sequence[Any]) -> Array:
            arrays = [part.to_array(own) for part, own in zip(parts, outputs, strict=True)]
            return np.asarray(np.concatenate(arrays)[order])

        return Contender(lambda: [part.run() for part in parts], to_array)

    return wrapped


def installed_peers() -> dict[str, Maker]:
    makers = (torchvision, onnxruntime, openvino)
    return {m.__name__: with_pyramids(m) for m in makers if is_installed(m.__name__)}
