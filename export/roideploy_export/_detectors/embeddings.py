"""Finds a box head's embeddings, which are the input of the layer that gives its logits."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

STAGE = "classifier_input"  # those of every proposal


@contextlib.contextmanager
def watching_layers(model: nn.Module) -> Iterator[Callable[[Tensor], Tensor]]:
    """Yields a function from logits [R,C] that the model has since computed to those [R,E]."""
    calls: list[tuple[Tensor, Tensor]] = []

    def note(_layer: nn.Module, arguments: tuple[Any, ...], result: Any) -> None:
        if arguments and isinstance(result, Tensor) and result.ndim == 2:
            calls.append((arguments[0], result))

    def embeddings_of(logits: Tensor) -> Tensor:
        for given, result in calls:
            if result is logits or result is logits._base:
                return given.flatten(1)
        raise ValueError(
            "embeddings are the input of the last classifier, but no layer with a weight returns "
            "this model's logits. Make the classifier a layer of its own, or leave embeddings out"
        )

    with contextlib.ExitStack() as stack:
        for layer in model.modules():
            if hasattr(layer, "weight") and not isinstance(layer, torch.jit.ScriptModule):
                stack.enter_context(layer.register_forward_hook(note))
        yield embeddings_of
