"""detectron2's deformable convolutions."""

from typing import Any

import torchvision
from detectron2.layers.deform_conv import (
    DeformConv,
    ModulatedDeformConv,
    _DeformConv,
    _ModulatedDeformConv,
)
from torch import Tensor

from roideploy.ops import deform_conv2d
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.dcn_functions import dcn_functions
from roideploy_export._torch.layers.detectron2 import normalise_and_activate


def _forward(layer: Any, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
    """Without the branch for an empty batch, which our operator takes."""
    x = deform_conv2d(
        x, offset, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation, mask
    )
    return normalise_and_activate(layer, x)


STAND_INS: list[StandIn] = [
    *dcn_functions(_DeformConv, _ModulatedDeformConv, deform_conv2d),
    (DeformConv, "forward", _forward),
    (ModulatedDeformConv, "forward", _forward),
]

# On the CPU, detectron2 itself calls torchvision's, but only with no mask and one offset group.
REFERENCES = dcn_functions(_DeformConv, _ModulatedDeformConv, torchvision.ops.deform_conv2d)
