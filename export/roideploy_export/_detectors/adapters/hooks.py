"""Hooks on a framework's methods, for the length of one run."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

from roideploy_export._torch.borrow import full_precision
from roideploy_export._torch.layers import reference_layers

Arguments = tuple[Any, ...]  # in the order of the method's parameters, however they were passed


class Hook(NamedTuple):
    owner: Any  # a hook on None is left out
    method: str
    # What it returns, if anything, replaces the method's result.
    after: Callable[[Arguments, Any], Any] = lambda _arguments, _result: None
    before: Callable[[Arguments], None] = lambda _arguments: None  # not for "forward"
    # It gets the method and its arguments, and runs in its place. Not for "forward" either.
    instead: Callable[[Callable[..., Any], Arguments], Any] | None = None


def _hooked(hook: Hook) -> Callable[..., Any]:
    method = getattr(hook.owner, hook.method)

    def call(*positional: Any, **named: Any) -> Any:
        bound = inspect.signature(method).bind(*positional, **named)
        bound.apply_defaults()
        hook.before(bound.args)
        if hook.instead is not None:
            return hook.instead(method, bound.args)
        result = method(*positional, **named)
        replacement = hook.after(bound.args, result)
        return result if replacement is None else replacement

    return call


def installed(hook: Hook) -> contextlib.AbstractContextManager[object]:
    if hook.method != "forward":
        return mock.patch.object(hook.owner, hook.method, _hooked(hook))
    # It must see what a user's own hooks make of the result.
    handle: contextlib.AbstractContextManager[object] = hook.owner.register_forward_hook(
        lambda _module, arguments, result: hook.after(arguments, result)
    )
    return handle


def across_classes(owner: Any, batched_nms: str) -> Hook:
    """Has a function of boxes, scores and labels take them all for one class."""

    def as_one_class(suppress: Callable[..., Any], arguments: Arguments) -> Any:
        boxes, scores, labels, *options = arguments
        return suppress(boxes, scores, torch.zeros_like(labels), *options)

    return Hook(owner, batched_nms, instead=as_one_class)


@contextlib.contextmanager
def reference_run(hooks: Iterable[Hook]) -> Iterator[None]:
    """Without gradients, in full precision, and on a CPU too."""
    with contextlib.ExitStack() as stack, torch.no_grad(), full_precision():
        stack.enter_context(reference_layers())
        for hook in hooks:
            if hook.owner is not None:
                stack.enter_context(installed(hook))
        yield
