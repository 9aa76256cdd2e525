"""The operators as PyTorch modules, with the arguments and state-dict keys of their originals."""

from roideploy._core.extras import require

require("torch")

from roideploy.nn._crop import CropAndResize, CropRoIAlign
from roideploy.nn._deform_conv import DCN, DCNv2, DeformConv2d
from roideploy.nn._deformable import DCNPooling, DCNv2Pooling
from roideploy.nn._pooling import PSRoIAlign, PSRoIPool, RoIAlign, RoIAlignRotated, RoIPool
from roideploy.nn._pyramid import MultiScaleRoIAlign

__all__ = [
    "DCN",
    "CropAndResize",
    "CropRoIAlign",
    "DCNPooling",
    "DCNv2",
    "DCNv2Pooling",
    "DeformConv2d",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
]
