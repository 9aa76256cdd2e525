"""Lets the original model run on the CPU, as the reference for its export."""

import contextlib
import importlib
import sys

from roideploy_export._torch.layers import patched

# The modules that list `REFERENCES`, by the one without which no model needs those.
_PACKAGES = {"detectron2.layers.deform_conv": "detectron2_deform", "mmcv.ops": "mmcv_references"}


def reference_layers() -> contextlib.AbstractContextManager[None]:
    """Those that a framework has only for CUDA get stand-ins that share no code with ours."""
    names = [name for needed, name in _PACKAGES.items() if sys.modules.get(needed)]
    modules = [importlib.import_module(f"{__package__}.{name}") for name in names]
    return patched([stand_in for module in modules for stand_in in module.REFERENCES])
