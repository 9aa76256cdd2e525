"""The operators as PyTorch modules, with the arguments and state-dict keys of their originals.

To use one, change the import, and your checkpoints load as before. Where torchvision is installed,
a module that replaces one of torchvision's is also an instance of it.

Each module calls a function of `roideploy.ops`, whose letters for shapes, types and errors apply
here too. A bad option, such as a negative scale, may be reported only at the first call.
"""

from roideploy._core.extras import require

require("torch")

from roideploy.nn._attention import replace_deformable_attention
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
    "replace_deformable_attention",
]

replace_deformable_attention.__module__ = __name__  # which pickles of its models name
