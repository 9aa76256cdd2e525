"""The operators as PyTorch functions, for a CPU or a CUDA device.

In shapes, N counts images, C channels and K boxes. H and W are a feature map's height and width in
cells, and Ph and Pw are those of a pooled box in bins. The poolings share these rules:

- Features are float32, float16, bfloat16 or float64, with any strides.
- Boxes of any type are used as float32, also under autocast, or as float64 beside float64 features.
  They must be on the features' device, and there may be none.
- A box whose image index is negative is padding, and its result is zeros.
- Gradients go to the features and to any offsets, but not to the boxes. There is no second
  derivative.

Every function works under `torch.compile`, `torch.export`, `torch.fx` and `torch.jit.script`.
"""

from roideploy._core.extras import require

require("torch")

from roideploy._torch.deform_conv import deform_conv2d
from roideploy.ops._attention import multi_scale_deformable_attention
from roideploy.ops._mmcv_pooling import deform_roi_pool, roi_pool_unrounded
from roideploy.ops._nms import padded_nms, padded_nms_rotated, soft_nms
from roideploy.ops._pooling import (
    crop_and_resize,
    deform_ps_roi_pool,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align_rotated,
    roi_pool,
)
from roideploy.ops._pyramid import level_areas, multi_scale_roi_align, multi_scale_roi_align_rotated

__all__ = [
    "crop_and_resize",
    "deform_conv2d",
    "deform_ps_roi_pool",
    "deform_roi_pool",
    "level_areas",
    "multi_scale_deformable_attention",
    "multi_scale_roi_align",
    "multi_scale_roi_align_rotated",
    "padded_nms",
    "padded_nms_rotated",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "roi_pool_unrounded",
    "soft_nms",
]

# A pickle or a saved torch.fx graph names a function's module, which must not be a private one.
for _name in __all__:
    globals()[_name].__module__ = __name__
