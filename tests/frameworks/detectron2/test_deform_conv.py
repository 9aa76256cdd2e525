"""detectron2's deformable convolutions export unchanged, also those with no CPU code."""

import pytest
import torch
import torchvision
from detectron2.layers import DeformConv, ModulatedDeformConv
from detectron2.layers.deform_conv import deform_conv, modulated_deform_conv
from torch.testing import assert_close

from roideploy_export import export
from roideploy_export._torch.layers import reference_layers
from support.deform import assert_exports, layer_inputs


class EveryLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.nn.Conv2d(32, 54, 3, 2, 1)
        steps = {"norm": torch.nn.GroupNorm(2, 16), "activation": torch.nn.functional.relu}
        self.plain = DeformConv(32, 16, 3, 2, 1, groups=2, deformable_groups=2, **steps)
        self.modulated = ModulatedDeformConv(16, 16, 3, 1, 2, 2, deformable_groups=2, **steps)

    def forward(self, x):
        offset, mask = self.offset(x).split([36, 18], dim=1)
        x = self.modulated(self.plain(x, offset), offset, mask.sigmoid())
        weight, bias = self.modulated.weight, self.modulated.bias
        x = deform_conv(x, offset[:, :18], weight, 1, 1)
        return modulated_deform_conv(x, offset, mask, weight, bias, 1, 1, 1, 1, 2)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_each_layer_and_function_exports(exporter, tmp_path):
    with reference_layers():
        assert_exports(EveryLayer(), exporter, tmp_path / "m.onnx", nodes=5)


def test_the_export_finds_its_own_reference(tmp_path):
    example = (torch.randn(1, 32, 5, 6),)
    assert export(EveryLayer(), example, tmp_path / "m.onnx", exporter="torchscript").checked


def test_the_reference_is_torchvisions_and_is_undone():
    arguments = layer_inputs(pads=(2, 2, 2, 2), dilation=(2, 2), stride=(2, 2))
    layer = ModulatedDeformConv(8, 6, 3, stride=2, padding=2, dilation=2, deformable_groups=2)
    layer.load_state_dict({name: arguments[name] for name in ("weight", "bias")})
    inputs = [arguments[name] for name in ("input", "offset", "mask")]
    with reference_layers():
        assert_close(layer(*inputs), torchvision.ops.deform_conv2d(**arguments), atol=0, rtol=0)
    with pytest.raises(NotImplementedError, match="not supported on CPUs"):
        layer(*inputs)
