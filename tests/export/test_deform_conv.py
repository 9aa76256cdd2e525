"""Deformable convolutions export as our node and the host's products."""

import numpy as np
import onnx
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from onnxruntime import quantization
from torchvision.ops import deform_conv2d as imported_by_name

import roideploy
from roideploy_export import export
from support.deform import LAYERS, OP, layer_inputs

every_exporter = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
FREE = [0, 2, 3]


class Layer(torch.nn.Module):
    def __init__(self, function, input, offset, mask=None, *, weight, bias, **options):
        super().__init__()
        self.weight, self.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
        self.function, self.options = function, options

    def forward(self, input, offset, mask=None):
        return self.function(input, offset, self.weight, self.bias, mask=mask, **self.options)


def fed(arguments):
    return {name: arguments[name] for name in ("input", "offset", "mask") if name in arguments}


def run(path, tensors):
    session = roideploy.session(path, providers=["CPUExecutionProvider"])
    return session.run(None, {name: tensor.numpy() for name, tensor in tensors.items()})[0]


class Block(torch.nn.Module):
    """Our layer, and torchvision's on two levels, after a step that hides the channel count."""

    def __init__(self, channels=32):
        super().__init__()
        torch.manual_seed(0)
        self.first = roideploy.nn.DCN(channels, channels, 3, 1, 1)
        torch.nn.init.normal_(self.first.conv_offset_mask.weight, std=0.05)
        self.offset = torch.nn.Conv2d(channels, 18, 3, 2, 1)
        self.second = torchvision.ops.DeformConv2d(channels, 96, 3, 2, 1, bias=False)

    def forward(self, x):
        x = self.first(x.flatten(2).reshape(x.shape[0], -1, *x.shape[2:])).relu()
        levels = [self.second(level, self.offset(level)) for level in (x, x[:, :, ::2, ::2])]
        return torch.cat([level.flatten(2) for level in levels], dim=2)


@every_exporter
@pytest.mark.parametrize("layer", LAYERS)
def test_each_kind_of_layer_gives_torchvisions_values(layer, exporter, tmp_path):
    arguments, path = layer_inputs(**LAYERS[layer]), tmp_path / "m.onnx"
    function = imported_by_name if list(LAYERS).index(layer) % 2 else roideploy.ops.deform_conv2d
    example = fed(arguments)
    dynamic = dict.fromkeys(example, FREE)
    export(Layer(function, **arguments), example, path, exporter=exporter, dynamic=dynamic)
    onnx.checker.check_model(path, full_check=True)
    other = fed(layer_inputs(1, **LAYERS[layer], images=3, size=(12, 5)))
    assert_allclose(run(path, other), imported_by_name(**arguments | other), atol=1e-5)


@every_exporter
def test_weights_are_stored_once_as_the_products_take_them(exporter, tmp_path):
    model, path = Block(), tmp_path / "m.onnx"
    report = export(
        model, (torch.randn(2, 32, 9, 12),), path, exporter=exporter, dynamic={"x": FREE}
    )
    assert report.nodes == {OP: 6}
    graph = onnx.load(path).graph
    sizes = {tensor.name: np.prod(tensor.dims) for tensor in graph.initializer}
    assert {node.input[1] for node in graph.node if node.op_type == "MatMul"} <= sizes.keys()
    assert sum(sizes.values()) < sum(p.numel() for p in model.parameters()) + 100


def test_scripted_layers_export(tmp_path):
    arguments = layer_inputs(channels=32)
    for kind in (torchvision.ops.DeformConv2d, roideploy.nn.DeformConv2d):
        scripted = torch.jit.script(kind(32, 4, 3, padding=(1, 2)))
        report = export(scripted, fed(arguments), tmp_path / "m.onnx", exporter="torchscript")
        assert report.nodes == {OP: 2}


@every_exporter
def test_float16_places_samples_far_along_a_wide_map(exporter, tmp_path):
    """Past column 2048, float16 could not hold even a whole position."""
    model, features, path = Block(16), torch.randn(1, 16, 3, 3000), tmp_path / "m.onnx"
    export(model, (features,), path, exporter=exporter, fp16=True)
    found = run(path, {"x": features.half()})
    assert found.dtype == np.float16
    assert_allclose(found, model(features).detach(), atol=5e-3)


def test_onnx_runtimes_quantiser_makes_the_products_int8(tmp_path):
    model, features = Block(), torch.randn(1, 32, 9, 12)
    path, quantised = tmp_path / "m.onnx", tmp_path / "q.onnx"
    export(model, (features,), path, check=False)
    quantization.quantize_dynamic(path, quantised, ["MatMul"], per_channel=True, reduce_range=True)
    kinds = [node.op_type for node in onnx.load(quantised).graph.node]
    assert (kinds.count("MatMulInteger"), kinds.count("MatMul")) == (6, 0)
    assert_allclose(run(quantised, {"x": features}), model(features).detach(), atol=0.02)
