"""Times a whole deformable convolution: our samples with the host's products, beside its peers."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from roideploy._core.extras import is_installed, require
from roideploy._runtime.session import CPU
from roideploy_export._bench import contenders
from roideploy_export._bench.contenders import Contender
from roideploy_export._bench.measure import FLOOR, OURS, Result, check, result_of, time_runtimes
from roideploy_export._bench.workloads import Array, ConvolutionWorkload
from roideploy_export._graph import nodes
from roideploy_export._passes.convert import ConvertPass

_FIRST_OPSET = 19  # that has DeformConv
_FED = ("input", "offset", "mask")


def _standard_model(op: str, arrays: dict[str, Array]) -> onnx.ModelProto:
    """DeformConv or Conv, whose weights are constant."""
    fed = iter(nodes.graph_inputs([arrays[name] for name in _FED if name in arrays]))
    inputs = [
        next(fed) if name in _FED else ir.val(name, const_value=ir.tensor(arrays[name], name=name))
        for name in ("input", "weight", "offset", "bias", "mask")
        if name in arrays
    ]
    model = nodes.one_node_model(ir.node(op, inputs, {"pads": [1] * 4}), ir.DataType.FLOAT)
    model.opset_import[0].version = _FIRST_OPSET
    return model


def _openvino(arrays: dict[str, Array], fed: Sequence[Array], threads: int) -> Contender:
    opset = contenders.openvino_opset()
    features, offsets, mask = given = [opset.parameter(a.shape, a.dtype) for a in fed]
    ones, weight = [1, 1], opset.constant(arrays["weight"])
    node = opset.deformable_convolution(
        features, offsets, weight, ones, ones, ones, ones, mask, bilinear_interpolation_pad=True
    )
    biased = opset.add(node, opset.constant(arrays["bias"].reshape(1, -1, 1, 1)))
    return contenders.in_openvino(biased, given, fed, threads)


def _torchvision(arrays: dict[str, Array], threads: int) -> Contender:
    torch, function = require("torch"), require("torchvision.ops").deform_conv2d
    torch.set_num_threads(threads)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return Contender(lambda: function(**tensors, padding=1), lambda output: output.numpy())


def _has_deform_conv() -> bool:
    kernels = require("onnxruntime").capi._pybind_state.get_all_opkernel_def()
    return any((k.op_name, k.provider) == ("DeformConv", CPU) for k in kernels)


def forward(workload: ConvolutionWorkload, threads: int, seconds: float) -> Result:
    """Ours is what `convert` makes of the standard node. The floor is a plain convolution."""
    arrays = workload.inputs()
    fed = [arrays[name] for name in _FED]
    standard = _standard_model("DeformConv", arrays)
    converted = ir.to_proto(ConvertPass()(ir.from_proto(standard)).model)
    every = {OURS: contenders.in_session(converted, fed, threads)}
    if is_installed("torchvision"):
        every["torchvision"] = _torchvision(arrays, threads)
    if _has_deform_conv():
        every["onnxruntime"] = contenders.in_session(standard, fed, threads)
    if is_installed("openvino"):
        every["openvino"] = _openvino(arrays, fed, threads)
    check(workload, every)
    plain = _standard_model("Conv", {name: arrays[name] for name in ("input", "weight", "bias")})
    every[FLOOR] = contenders.in_session(plain, fed[:1], threads)
    return result_of(workload, threads, time_runtimes(every, threads, seconds))
