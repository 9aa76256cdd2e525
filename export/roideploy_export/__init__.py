"""Exports PyTorch models to ONNX files, and converts, quantises, scores and builds those.

`export`, `tune` and `symbolics` need PyTorch. The others do not, since each function is imported
only when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roideploy_export._commands.convert import convert
    from roideploy_export._commands.evaluate import evaluate
    from roideploy_export._commands.export import export
    from roideploy_export._commands.quantize import quantize
    from roideploy_export._commands.tune import tune
    from roideploy_export._targets.engine import build_engine
    from roideploy_export._torch.symbolics import symbolics

_MODULES = {
    "build_engine": "_targets.engine",
    "convert": "_commands.convert",
    "evaluate": "_commands.evaluate",
    "export": "_commands.export",
    "quantize": "_commands.quantize",
    "symbolics": "_torch.symbolics",
    "tune": "_commands.tune",
}

__all__ = ["build_engine", "convert", "evaluate", "export", "quantize", "symbolics", "tune"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'roideploy_export' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
