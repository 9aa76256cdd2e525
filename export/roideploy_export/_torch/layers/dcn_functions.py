"""The two functions of DCN's original extension, whose arguments mmcv and detectron2 both kept."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.functions import function_stand_ins


def dcn_functions(plain: type, modulated: type, convolve: Callable[..., Tensor]) -> list[StandIn]:
    """`convolve` has torchvision's signature, so the shapes tell it both numbers of groups."""

    def without_mask(input: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
        return convolve(input, offset, weight, None, *options[:3])

    def with_mask(input: Tensor, offset: Tensor, mask: Tensor, *rest: Any) -> Tensor:
        """The rest starts with the weight, the bias, the stride, the padding and the dilation."""
        return convolve(input, offset, *rest[:5], mask=mask)

    return [*function_stand_ins(plain, without_mask), *function_stand_ins(modulated, with_mask)]
