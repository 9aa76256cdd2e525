"""Gives random weights the scale that training would."""

import contextlib

import torch
from torch import nn

_WEIGHTED = (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)


def _rescale(layer, x, spread):
    if hasattr(layer, "running_mean"):
        if x[:, 0].numel() == 1:
            return
        layer.running_mean.copy_(x.mean((0, 2, 3)))
        layer.running_var.copy_(x.var((0, 2, 3)) + 0.5)
        return
    # Without the norm and the activation that a framework's subclass may add.
    forward = next(kind.forward for kind in _WEIGHTED if isinstance(layer, kind))
    if not layer.weight.any():  # as offsets start out
        layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)
    if x.shape[0] == 1 and x.shape[2:] == (1, 1):  # a mean over the map has no spread to go by
        return
    if layer.bias is not None:  # so that no class or anchor wins everywhere
        channels = -1 if isinstance(layer, nn.Linear) else 1
        layer.bias -= forward(layer, x).movedim(channels, 0).flatten(1).mean(1)
    factor = spread / forward(layer, x).std().nan_to_num(1).clamp(min=1e-6)
    for parameter in layer.parameters(recurse=False):
        parameter *= factor


@contextlib.contextmanager
def seeding(model, spreads):
    """Scales each layer when it first runs, so that its output spreads by 1 or by `spreads`."""
    done = set()

    def rescale(layer, inputs):
        if layer not in done and inputs[0].numel():
            done.add(layer)
            _rescale(layer, inputs[0], spreads.get(layer, 1.0))

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, _WEIGHTED) or hasattr(layer, "running_mean"):
                hooks.enter_context(layer.register_forward_pre_hook(rescale))
        yield


def damp_residuals(model, last_norm):
    """As training does. Else fifty random layers blow each rounding up a thousand times."""
    for name, layer in model.named_modules():
        if name.endswith(last_norm):
            layer.weight.detach().mul_(0.15)
