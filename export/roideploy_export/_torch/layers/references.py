"""Lets the original model run on the CPU, as the reference for its export."""

import contextlib
import importlib
import sys

from roideploy_export._torch.layers import patched


def reference_deform_convs() -> contextlib.AbstractContextManager[None]:
    """detectron2's deformable convolutions become torchvision's, which share no code with ours."""
    if not sys.modules.get("detectron2.layers.deform_conv"):
        return contextlib.nullcontext()
    return patched(importlib.import_module(f"{__package__}.detectron2_deform").REFERENCES)
