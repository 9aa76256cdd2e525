"""Stand-ins for those of detectron2's layers that do not export well."""

from contextlib import AbstractContextManager
from typing import Any

from detectron2.layers import Conv2d

from roideploy_export._detectors.adapters.detectron2 import swin
from roideploy_export._torch.layers import patched
from roideploy_export._torch.layers.detectron2 import normalise_and_activate


def _convolve(layer: Any, x: Any) -> Any:
    """Without the question whether `x` is empty, which only training needs."""
    return normalise_and_activate(layer, layer._conv_forward(x, layer.weight, layer.bias))


def patches() -> AbstractContextManager[None]:
    return patched([(Conv2d, "forward", _convolve), *swin.stand_ins()])
