"""mmcv's deformable convolutions. All its layers call these two functions."""

from typing import Any

from mmcv.ops.deform_conv import DeformConv2d, DeformConv2dFunction
from mmcv.ops.modulated_deform_conv import ModulatedDeformConv2dFunction
from torch import Tensor

from roideploy.ops import deform_conv2d
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.dcn_functions import dcn_functions


def _forward(layer: Any, x: Tensor, offset: Tensor) -> Tensor:
    """Without the branch that pads a map smaller than the kernel, which our operator takes."""
    return deform_conv2d(x, offset, layer.weight, None, layer.stride, layer.padding, layer.dilation)


STAND_INS: list[StandIn] = [
    *dcn_functions(DeformConv2dFunction, ModulatedDeformConv2dFunction, deform_conv2d),
    (DeformConv2d, "forward", _forward),
]
