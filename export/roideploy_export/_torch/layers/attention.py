"""The deformable attention of mmcv and transformers, whose models each have a copy of it."""

import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from torch import Tensor

from roideploy.nn._attention_functions import PACKAGES, equal_of
from roideploy_export._torch.layers import StandIn
from roideploy_export._torch.layers.functions import (
    body_stand_ins,
    code_stand_in,
    function_stand_ins,
)


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _without_assertions(function: Any) -> StandIn:
    source, own = inspect.getsource(sys.modules[function.__module__]), function.__code__
    module = compile(source, own.co_filename, "exec", dont_inherit=True, optimize=1)
    same = (code for code in _all_code(module) if code.co_firstlineno == own.co_firstlineno)
    return code_stand_in(function, next(same))


def _but_for_tensors(check: Callable[..., None]) -> Callable[..., None]:
    return lambda holds, *rest: None if isinstance(holds, Tensor) else check(holds, *rest)


def _of_module(module: Any) -> Iterator[StandIn]:
    # Both packages check that the levels add up. No exporter can write that, and our node does it.
    own = [v for name, v in vars(module).items() if "deformable" in name.lower()]
    for given in (v for v in own if getattr(v, "__module__", None) == module.__name__):
        if isinstance(given, type) and (equal := equal_of(given)):
            yield from function_stand_ins(given, equal.apply)
        elif equal := equal_of(function := getattr(given, "forward", given)):
            yield from body_stand_ins(function, equal)
        elif module.__name__.startswith("mmcv") and isinstance(given, type):
            yield _without_assertions(inspect.unwrap(function))
    if own and (check := vars(module).get("torch_compilable_check")):
        yield module, "torch_compilable_check", _but_for_tensors(check)


def stand_ins() -> list[StandIn]:
    """For the modules that are imported by now."""
    modules = [module for name, module in [*sys.modules.items()] if name.startswith(PACKAGES)]
    return [stand_in for module in filter(None, modules) for stand_in in _of_module(module)]
