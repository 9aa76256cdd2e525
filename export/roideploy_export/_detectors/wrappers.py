"""Finds the detector inside DataParallel, torch.compile or a module that only trains it."""

import contextlib
import inspect
from collections.abc import Collection, Iterator
from unittest import mock

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from roideploy_export._detectors.adapters import adapter_for
from roideploy_export._detectors.adapters.overrides import Sealed
from roideploy_export._torch.borrow import borrowed

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def detectors_in(model: nn.Module) -> dict[str, nn.Module]:
    """By the names of their attributes."""
    return {name: module for name, module in model.named_modules() if adapter_for(module)}


def _has_forward(model: nn.Module) -> bool:
    """Lightning's own only calls PyTorch's, which raises."""
    owner = next(kind for kind in type(model).__mro__ if "forward" in vars(kind))
    return "forward" in vars(model) or (
        owner is not nn.Module and owner.__name__ != "LightningModule"
    )


@contextlib.contextmanager
def _without_devices(model: nn.Module) -> Iterator[None]:
    """Parallel wrappers call their module directly."""
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, _PARALLEL):
                stack.enter_context(mock.patch.object(module, "forward", module.module))
        yield


def _only_calls(model: nn.Module, detector: nn.Module) -> bool:
    """Whether it hands the detector its images, and returns its results, and looks at neither."""
    images, results = [Sealed(), Sealed()], Sealed()
    stand_in = mock.Mock(return_value=results)
    with borrowed(model), _without_devices(model), mock.patch.object(detector, "forward", stand_in):
        try:
            returned = model(list(images))
            (call,) = stand_in.call_args_list
        except Exception:
            return False
    given = [leaf for leaf in tree_leaves((call.args, call.kwargs)) if leaf is not None]
    return returned is results and list(map(id, given)) == list(map(id, images))


def unwrap(model: nn.Module) -> nn.Module:
    """The detector that is all that `model` runs, or else `model` itself."""
    if adapter_for(model):
        return model
    detectors = list(detectors_in(model).values())
    if len(detectors) == 1 and not _has_forward(model):
        return detectors[0]
    return next((detector for detector in detectors if _only_calls(model, detector)), model)


def explain_wrapper(model: nn.Module) -> str | None:
    """For a module that holds a detector, but cannot be taken for it."""
    if getattr(model, "original_name", "").endswith("RCNN"):
        return "this detector is TorchScript: export it as it was before torch.jit.script"
    names = " or ".join(f".{name}" for name in detectors_in(model))
    if not names:
        return None
    if not _has_forward(model):
        return f"{type(model).__name__} holds several detectors: export the one at {names}"
    return (
        f"{type(model).__name__} does more than call a detector. Export the one at {names}, "
        "and do the rest around roideploy.Detector"
    )


def named_inside(model: nn.Module, names: Collection[str]) -> nn.Module:
    """The module in a parallel or averaging wrapper, if these are the names of its parameters."""
    if isinstance(model, (*_PARALLEL, torch.optim.swa_utils.AveragedModel)):
        inner: nn.Module = model.module
        if names and inspect.signature(inner.forward).parameters.keys() >= set(names):
            return inner
    return model
