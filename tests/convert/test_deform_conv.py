"""`convert` on the standard DeformConv, and on mmcv's and mmdeploy's nodes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torchvision
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

import roideploy
from support import cli, deform
from support.deform import LAYERS, layer_inputs

STANDARD = ("input", "weight", "offset", "bias", "mask")


def save(op, names, arguments, attributes, domain="", opset=19, constant=("weight", "bias")):
    """Returns what is to be fed. An input that `arguments` lacks gets an empty name."""
    arrays = {name: np.asarray(arguments[name]) for name in names if name in arguments}
    fed = {name: array for name, array in arrays.items() if name not in constant}
    given = [name if name in arrays else "" for name in names]
    while not given[-1]:
        given.pop()
    element = helper.np_dtype_to_tensor_dtype(arrays["input"].dtype)
    graph = helper.make_graph(
        [helper.make_node(op, given, ["output"], "layer", domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(name, element, array.shape) for name, array in fed.items()],
        [helper.make_tensor_value_info("output", element, [None] * arrays["input"].ndim)],
        [numpy_helper.from_array(a, name) for name, a in arrays.items() if name in constant],
    )
    opsets = [helper.make_opsetid(name, v) for name, v in ({domain: 1} | {"": opset}).items()]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "in.onnx")
    return fed


def groups_of(arguments):
    """Of the weights, and of the offsets."""
    weight = arguments["weight"]
    taps = weight.shape[2] * weight.shape[3]
    return arguments["input"].shape[1] // weight.shape[1], arguments["offset"].shape[1] // taps // 2


def convert(fed):
    printed = cli.succeeds("convert", "in.onnx", "-o", "out.onnx").out
    assert "with 1 replaced" in printed
    onnx.checker.check_model("out.onnx", full_check=True)
    return roideploy.session("out.onnx", providers=["CPUExecutionProvider"]).run(None, fed)[0]


@pytest.mark.parametrize("constant", [("weight", "bias"), ()], ids=["stored", "fed"])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_standard_node(layer, constant):
    arguments = layer_inputs(**LAYERS[layer])
    attributes = dict(zip(("group", "offset_group"), groups_of(arguments), strict=True)) | {
        "strides": arguments["stride"],
        "pads": arguments["padding"] * 2,
        "dilations": arguments["dilation"],
        "kernel_shape": arguments["weight"].shape[2:],
    }
    fed = save("DeformConv", STANDARD, arguments, attributes, constant=constant)
    assert_allclose(convert(fed), torchvision.ops.deform_conv2d(**arguments), atol=1e-5)
    if constant:
        kinds = {node.op_type for node in onnx.load("out.onnx").graph.node}
        assert not kinds & {"Gather", "Reshape", "Constant"}


def test_uneven_pads_and_a_mask_without_a_bias():
    case = deform.make(groups=1, pads=(2, 0, 0, 1))
    arguments = dict(zip(("input", "offset", "mask"), case.inputs, strict=True))
    arguments["weight"] = layer_inputs(kernel=(3, 2))["weight"]
    fed = save("DeformConv", STANDARD, arguments, {"pads": [2, 0, 0, 1]})
    stock = onnxruntime.InferenceSession("in.onnx", providers=["CPUExecutionProvider"])
    assert_allclose(convert(fed), stock.run(None, fed)[0], atol=1e-5)


@pytest.mark.parametrize("domain", ["mmcv", "mmdeploy"])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_nodes_of_mmcv_and_mmdeploy(layer, domain):
    arguments = layer_inputs(**LAYERS[layer])
    attributes = dict(zip(("groups", "deform_groups"), groups_of(arguments), strict=True))
    attributes |= {name: arguments[name] for name in ("stride", "padding", "dilation")}
    op = "MMCVModulatedDeformConv2d"
    if "mask" not in arguments:
        op = "MMCVDeformConv2d"
        del arguments["bias"]
        own = {"mmcv": {"bias": 0, "im2col_step": 32}, "mmdeploy": {"padding": [1, 1, 2, 2]}}
        attributes |= own[domain]
    names = [name for name in ("input", "offset", "mask", "weight", "bias") if name in arguments]
    fed = save(op, names, arguments, attributes, domain, opset=11)
    assert_allclose(convert(fed), torchvision.ops.deform_conv2d(**arguments), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "attributes", "reason"),
    [
        (lambda t: t.double(), {}, "float64"),
        (lambda t: t[..., None], {}, "not two-dimensional"),
        (lambda t: t, {"group": 4}, "6 filters"),
        (lambda t: t, {"strides": [0, 1]}, "stride_height is 0"),
        (lambda t: t, {"auto_pad": "SAME_UPPER"}, "attribute auto_pad"),
    ],
)
def test_what_is_left_as_it_was(change, attributes, reason, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    arguments = layer_inputs()
    save("DeformConv", STANDARD, {n: change(arguments[n]) for n in STANDARD[:3]}, attributes)
    printed = cli.succeeds("convert", "in.onnx", "-o", "out.onnx").out
    assert "nothing replaced" in printed
    assert reason in printed
