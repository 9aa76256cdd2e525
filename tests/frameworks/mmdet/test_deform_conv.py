"""mmcv's deformable convolutions: ours give their numbers, and they export unchanged."""

import pytest
import torch
from mmcv import ops as mmcv
from mmcv.ops import deform_conv2d, modulated_deform_conv2d
from torch.testing import assert_close

from roideploy import ops
from support.deform import LAYERS, assert_exports, layer_inputs, with_gradients


def in_mmcv(input, offset, weight, stride, padding, dilation, mask=None, bias=None):
    groups = input.shape[1] // weight.shape[1], offset.shape[1] // weight[0, 0].numel() // 2
    if mask is None:
        return deform_conv2d(input, offset, weight, stride, padding, dilation, *groups)
    return modulated_deform_conv2d(
        input, offset, mask, weight, bias, stride, padding, dilation, *groups
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_values_and_gradients_are_mmcvs(layer):
    arguments = layer_inputs(**LAYERS[layer])
    arguments["offset"] += 1 / 128  # exactly at -1, our slope is torchvision's and mmcv's is 0
    if "mask" not in arguments:
        del arguments["bias"]
    found, wanted = (with_gradients(f, arguments) for f in (ops.deform_conv2d, in_mmcv))
    assert_close(found, wanted, atol=2e-4, rtol=0)


class EveryLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.packs = torch.nn.Sequential(
            mmcv.DeformConv2dPack(32, 32, 3, padding=1, deform_groups=2),
            mmcv.ModulatedDeformConv2dPack(32, 16, 3, stride=2, padding=2, dilation=2, groups=2),
        )
        self.offset = torch.nn.Conv2d(16, 27, 1)
        self.plain = mmcv.DeformConv2d(16, 16, 3, padding=1)
        self.modulated = mmcv.ModulatedDeformConv2d(16, 16, 3, padding=1)

    def forward(self, x):
        x = self.packs(x)
        offset, mask = (part.contiguous() for part in self.offset(x).split([18, 9], dim=1))
        x = self.modulated(self.plain(x, offset), offset, mask)
        x = deform_conv2d(x, offset, self.plain.weight, 1, 1)
        x = modulated_deform_conv2d(x, offset, mask, self.plain.weight, None, 1, 1)
        # As mmdetection's TOOD moves each channel, with weights that are made on the spot.
        shifts = torch.cat([x, -x], dim=1)
        ones = x.new_ones(x.shape[1], 1, 1, 1)
        return deform_conv2d(x, shifts, ones, 1, 0, 1, x.shape[1], x.shape[1])


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_each_layer_and_function_exports(exporter, tmp_path):
    assert_exports(EveryLayer(), exporter, tmp_path / "m.onnx", nodes=9)
